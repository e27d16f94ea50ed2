import java.util.Collection;
import java.util.List;
import java.util.UUID;
import org.apache.cassandra.db.Mutation;
import org.apache.cassandra.db.partitions.Partition;
import org.apache.cassandra.db.partitions.PartitionUpdate;
import org.apache.cassandra.triggers.ITrigger;

/** Writes something new to the static column "note" of every partition that is written to. */
public class Scribble implements ITrigger {
    @Override
    public Collection<Mutation> augment(Partition update) {
        var builder = PartitionUpdate.simpleBuilder(update.metadata(), update.partitionKey());
        builder.row().add("note", UUID.randomUUID().toString());
        return List.of(builder.buildAsMutation());
    }
}
