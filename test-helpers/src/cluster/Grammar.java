import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.Collection;
import java.util.List;
import org.apache.cassandra.auth.DataResource;
import org.apache.cassandra.config.DatabaseDescriptor;
import org.apache.cassandra.cql3.CQLFragmentParser;
import org.apache.cassandra.cql3.CqlParser;
import org.apache.cassandra.cql3.QualifiedName;

/**
 * Reads one statement a line, in base64. Prints what Cassandra's parser finds in it, as words of the form
 * CLASS/KEYSPACE/NAME/IS_CONDITIONAL, or "invalid".
 */
public final class Grammar {
    private Grammar() {}

    public static void main(String[] arguments) throws IOException, IllegalAccessException {
        DatabaseDescriptor.clientInitialization();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            String text = new String(Base64.getDecoder().decode(line), StandardCharsets.UTF_8);
            Object statement;
            try {
                statement = CQLFragmentParser.parseAnyUnhandled(CqlParser::query, text);
            } catch (Exception | AssertionError refusal) {
                System.out.println("invalid");
                continue;
            }
            List<String> found = new ArrayList<>();
            collect(statement, found);
            System.out.println(String.join(" ", found));
        }
    }

    /** The parse tree has no accessors that all releases share, so its fields are read. */
    private static void collect(Object statement, List<String> found) throws IllegalAccessException {
        List<String> names = new ArrayList<>();
        boolean isConditional = false;
        for (Class<?> type = statement.getClass(); type != Object.class; type = type.getSuperclass()) {
            for (Field field : type.getDeclaredFields()) {
                field.setAccessible(true);
                Object value = Modifier.isStatic(field.getModifiers()) ? null : field.get(statement);
                Collection<?> items = value instanceof Collection ? (Collection<?>) value : null;
                if (List.of("ifExists", "ifNotExists", "conditions").contains(field.getName())) {
                    isConditional |= Boolean.TRUE.equals(value) || items != null && !items.isEmpty();
                } else if (List.of("parsedStatements", "assignments", "updates").contains(field.getName())
                        && isGroup(statement) && items != null) {
                    for (Object member : items) {
                        collect(member, found);
                    }
                } else if (field.getName().equals("select") && value != null) {
                    collect(value, found);
                } else if (value instanceof QualifiedName) {
                    QualifiedName name = (QualifiedName) value;
                    names.add((name.hasKeyspace() ? name.getKeyspace() : "") + "/" + name.getName());
                } else if (value instanceof DataResource) {
                    String[] path = (((DataResource) value).getName() + "/*/*").split("/");
                    names.add(path[1].replace("null", "") + "/" + path[2]);
                } else if (field.getName().equals("keyspaceName") && value != null) {
                    names.add(value + "/");
                }
            }
        }
        for (String name : names) {
            found.add(statement.getClass().getName().replaceAll(".*\\.", "") + "/" + name + "/" + isConditional);
        }
    }

    private static boolean isGroup(Object statement) {
        return statement.getClass().getName().matches(".*(Batch|Transaction)Statement.*");
    }
}
