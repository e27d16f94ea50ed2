import com.datastax.oss.driver.api.core.ConsistencyLevel;
import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.cql.AsyncResultSet;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.fasterxml.jackson.databind.JsonNode;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.locks.LockSupport;

/**
 * Sends requests at a fixed rate, whether or not earlier ones have been answered. Each is timed
 * from when it was due, so a stall counts against every request that it holds up.
 */
final class Load {
  /** {@code due} is since 1970, and both times are in microseconds. */
  record Sample(int statement, long due, long latency, String error) {}

  /** Ends a load that nobody stops. */
  private static final int MAX_SECONDS = 900;

  private final CqlSession session;
  private final List<PreparedStatement> statements = new ArrayList<>();
  private final JsonNode keys;
  private final long rate;
  private final CompletableFuture<List<CompletableFuture<Sample>>> sent;
  private volatile boolean isStopped;

  Load(CqlSession session, JsonNode request) {
    this.session = session;
    request.get("statements").forEach(cql -> statements.add(session.prepare(cql.asText())));
    keys = request.get("keys");
    rate = request.get("rate").asLong();
    sent = CompletableFuture.supplyAsync(this::sendUntilStopped);
  }

  /** Waits for the requests in flight. */
  List<Sample> stop() {
    isStopped = true;
    return sent.join().stream().map(CompletableFuture::join).toList();
  }

  private List<CompletableFuture<Sample>> sendUntilStopped() {
    List<CompletableFuture<Sample>> samples = new ArrayList<>();
    long start = System.nanoTime();
    long startSince1970 = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    for (int count = 0; !isStopped && count < rate * MAX_SECONDS; count++) {
      long offset = count * 1_000_000_000L / rate;
      while (System.nanoTime() - start < offset) {
        LockSupport.parkNanos(start + offset - System.nanoTime());
      }
      samples.add(send(count % statements.size(), start + offset, startSince1970 + offset / 1000));
    }
    return samples;
  }

  private CompletableFuture<Sample> send(int statement, long dueNanos, long dueSince1970) {
    String key = keys.get(ThreadLocalRandom.current().nextInt(keys.size())).asText();
    var bound = statements.get(statement).bind(key);
    return session
        .executeAsync(bound.setConsistencyLevel(ConsistencyLevel.LOCAL_QUORUM))
        .handle(
            (result, error) -> {
              long latency = (System.nanoTime() - dueNanos) / 1000;
              return new Sample(statement, dueSince1970, latency, problem(result, error));
            })
        .toCompletableFuture();
  }

  private static String problem(AsyncResultSet result, Throwable error) {
    if (error != null) {
      return error.toString();
    }
    boolean isRead = result.getColumnDefinitions().size() > 0;
    return isRead && result.one() == null ? "the read found no row" : null;
  }
}
