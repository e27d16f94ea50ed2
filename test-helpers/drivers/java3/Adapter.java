import com.datastax.driver.core.BatchStatement;
import com.datastax.driver.core.Cluster;
import com.datastax.driver.core.ConsistencyLevel;
import com.datastax.driver.core.PreparedStatement;
import com.datastax.driver.core.ProtocolOptions.Compression;
import com.datastax.driver.core.ProtocolVersion;
import com.datastax.driver.core.QueryOptions;
import com.datastax.driver.core.QueryTrace;
import com.datastax.driver.core.ResultSet;
import com.datastax.driver.core.Row;
import com.datastax.driver.core.Session;
import com.datastax.driver.core.SimpleStatement;
import com.datastax.driver.core.SocketOptions;
import com.datastax.driver.core.Statement;
import com.datastax.driver.core.exceptions.AlreadyExistsException;
import com.datastax.driver.core.exceptions.AuthenticationException;
import com.datastax.driver.core.exceptions.InvalidConfigurationInQueryException;
import com.datastax.driver.core.exceptions.InvalidQueryException;
import com.datastax.driver.core.exceptions.NoHostAvailableException;
import com.datastax.driver.core.exceptions.SyntaxError;
import com.datastax.driver.core.exceptions.UnauthorizedException;
import com.datastax.driver.core.exceptions.UnavailableException;
import com.datastax.driver.core.policies.DCAwareRoundRobinPolicy;
import com.datastax.driver.core.policies.TokenAwarePolicy;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;

/** One session of version 3 of the Java driver. It is served by ../java/Main.java. */
final class Adapter {
  private static final int TIMEOUT_SECONDS = 60;
  private static final Map<Class<?>, Integer> ERROR_CODES =
      Map.of(
          AuthenticationException.class, 0x0100,
          UnavailableException.class, 0x1000,
          SyntaxError.class, 0x2000,
          UnauthorizedException.class, 0x2100,
          InvalidQueryException.class, 0x2200,
          InvalidConfigurationInQueryException.class, 0x2300,
          AlreadyExistsException.class, 0x2400);

  /** The driver warns when it is asked to prepare a text twice. */
  private final Map<String, PreparedStatement> prepared = new HashMap<>();

  private Cluster cluster;
  private Session session;

  static Integer code(Throwable error) {
    if (error instanceof NoHostAvailableException all) {
      return all.getErrors().values().stream().findFirst().map(Adapter::code).orElse(null);
    }
    return ERROR_CODES.get(error.getClass());
  }

  Object handle(JsonNode request) {
    switch (request.get("op").asText()) {
      case "connect":
        connect(request);
        return null;
      case "execute":
        return execute(request);
      case "batch":
        var batch = new BatchStatement();
        request.get("statements").forEach(entry -> batch.add(statement(entry)));
        session.execute(batch);
        return null;
      case "copy":
        Row row = session.execute(request.get("select").asText()).one();
        session.execute(session.prepare(request.get("update").asText()).bind(cells(row)));
        return null;
      case "write_each":
        return writeEach(request);
      case "hosts":
        return cluster.getMetadata().getAllHosts().stream()
            .map(host -> host.getEndPoint().resolve())
            .map(address -> address.getAddress().getHostAddress() + ":" + address.getPort())
            .toArray();
      case "protocol_version":
        return cluster.getConfiguration().getProtocolOptions().getProtocolVersion().toInt();
      case "knows_column":
        return Optional.of(cluster.getMetadata())
            .map(schema -> schema.getKeyspace(request.get("keyspace").asText()))
            .map(keyspace -> keyspace.getTable(request.get("table").asText()))
            .map(table -> table.getColumn(request.get("column").asText()))
            .isPresent();
      default:
        throw new IllegalArgumentException("unknown op " + request.get("op"));
    }
  }

  private void connect(JsonNode options) {
    if (options.hasNonNull("authority")) {
      throw new IllegalArgumentException("this adapter has no TLS");
    }
    var local = DCAwareRoundRobinPolicy.builder().withLocalDc(options.get("data_center").asText());
    Cluster.Builder builder =
        Cluster.builder()
            .addContactPoint(options.get("host").asText())
            .withPort(options.get("port").asInt())
            .withLoadBalancingPolicy(new TokenAwarePolicy(local.build()))
            .withQueryOptions(new QueryOptions().setConsistencyLevel(ConsistencyLevel.QUORUM))
            .withMaxSchemaAgreementWaitSeconds(TIMEOUT_SECONDS)
            .withSocketOptions(
                new SocketOptions()
                    .setConnectTimeoutMillis(TIMEOUT_SECONDS * 1000)
                    .setReadTimeoutMillis(TIMEOUT_SECONDS * 1000));
    if (options.hasNonNull("version")) {
      builder.withProtocolVersion(ProtocolVersion.fromInt(options.get("version").asInt()));
    }
    if (options.hasNonNull("compression")) {
      String name = options.get("compression").asText();
      builder.withCompression(Compression.valueOf(name.toUpperCase(Locale.ROOT)));
    }
    if (options.hasNonNull("login")) {
      JsonNode login = options.get("login");
      builder.withCredentials(login.get("username").asText(), login.get("password").asText());
    }
    cluster = builder.build();
    session = cluster.connect(options.get("keyspace").textValue());
  }

  private Statement statement(JsonNode request) {
    String cql = request.get("cql").asText();
    if (!request.hasNonNull("values")) {
      return new SimpleStatement(cql);
    }
    return prepared.computeIfAbsent(cql, session::prepare).bind(Main.values(request));
  }

  private Map<String, Object> execute(JsonNode request) {
    Statement statement = statement(request);
    if (request.get("tracing").asBoolean()) {
      statement.enableTracing();
    }
    if (request.hasNonNull("page_size")) {
      statement.setFetchSize(request.get("page_size").asInt());
    }
    ResultSet result = session.execute(statement);
    QueryTrace trace = result.getExecutionInfo().getQueryTrace();
    Map<String, Object> outcome = new HashMap<>();
    outcome.put("rows", result.all().stream().map(Adapter::cells).toArray());
    outcome.put("pages", result.getAllExecutionInfo().size());
    outcome.put("trace_id", trace == null ? null : trace.getTraceId());
    return outcome;
  }

  private Queue<String> writeEach(JsonNode request) {
    PreparedStatement write = prepared.computeIfAbsent(request.get("cql").asText(), session::prepare);
    int writers = request.get("writers").asInt();
    var slots = new Semaphore(writers);
    var errors = new ConcurrentLinkedQueue<String>();
    for (JsonNode key : request.get("keys")) {
      slots.acquireUninterruptibly();
      var result = session.executeAsync(write.bind(key.asText()));
      Runnable finish =
          () -> {
            try {
              result.getUninterruptibly();
            } catch (RuntimeException error) {
              errors.add(error.toString());
            }
            slots.release();
          };
      result.addListener(finish, Runnable::run);
    }
    slots.acquireUninterruptibly(writers);
    return errors;
  }

  private static Object[] cells(Row row) {
    return IntStream.range(0, row.getColumnDefinitions().size()).mapToObj(row::getObject).toArray();
  }
}
