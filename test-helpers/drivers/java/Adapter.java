import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.CONNECTION_INIT_QUERY_TIMEOUT;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.CONNECTION_POOL_LOCAL_SIZE;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.CONNECTION_SET_KEYSPACE_TIMEOUT;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.CONTROL_CONNECTION_AGREEMENT_TIMEOUT;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.CONTROL_CONNECTION_TIMEOUT;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.METADATA_SCHEMA_REQUEST_TIMEOUT;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.PROTOCOL_COMPRESSION;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.PROTOCOL_VERSION;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.REQUEST_CONSISTENCY;
import static com.datastax.oss.driver.api.core.config.DefaultDriverOption.REQUEST_TIMEOUT;

import com.datastax.oss.driver.api.core.AllNodesFailedException;
import com.datastax.oss.driver.api.core.CqlSession;
import com.datastax.oss.driver.api.core.CqlSessionBuilder;
import com.datastax.oss.driver.api.core.auth.AuthenticationException;
import com.datastax.oss.driver.api.core.config.DriverConfigLoader;
import com.datastax.oss.driver.api.core.cql.BatchStatement;
import com.datastax.oss.driver.api.core.cql.BatchType;
import com.datastax.oss.driver.api.core.cql.BatchableStatement;
import com.datastax.oss.driver.api.core.cql.ResultSet;
import com.datastax.oss.driver.api.core.cql.PreparedStatement;
import com.datastax.oss.driver.api.core.cql.Row;
import com.datastax.oss.driver.api.core.cql.SimpleStatement;
import com.datastax.oss.driver.api.core.cql.Statement;
import com.datastax.oss.driver.api.core.servererrors.AlreadyExistsException;
import com.datastax.oss.driver.api.core.servererrors.InvalidConfigurationInQueryException;
import com.datastax.oss.driver.api.core.servererrors.InvalidQueryException;
import com.datastax.oss.driver.api.core.servererrors.SyntaxError;
import com.datastax.oss.driver.api.core.servererrors.UnauthorizedException;
import com.datastax.oss.driver.api.core.servererrors.UnavailableException;
import com.datastax.oss.driver.api.core.ssl.ProgrammaticSslEngineFactory;
import com.fasterxml.jackson.databind.JsonNode;
import java.io.FileInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import java.util.stream.IntStream;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;

/** One session of the Java driver. */
final class Adapter {
  private static final Duration TIMEOUT = Duration.ofMinutes(1);
  private static final Map<Class<?>, Integer> ERROR_CODES =
      Map.of(
          AuthenticationException.class, 0x0100,
          UnavailableException.class, 0x1000,
          SyntaxError.class, 0x2000,
          UnauthorizedException.class, 0x2100,
          InvalidQueryException.class, 0x2200,
          InvalidConfigurationInQueryException.class, 0x2300,
          AlreadyExistsException.class, 0x2400);

  /** The driver's own cache is weak, and a PREPARE fails while there is no connection. */
  private final Map<String, PreparedStatement> writes = new HashMap<>();

  private CqlSession session;
  private Load load;

  static Integer code(Throwable error) {
    if (error instanceof AllNodesFailedException) {
      var byNode = ((AllNodesFailedException) error).getAllErrors().values();
      return byNode.stream().flatMap(List::stream).findFirst().map(Adapter::code).orElse(null);
    }
    return ERROR_CODES.get(error.getClass());
  }

  Object handle(JsonNode request) throws GeneralSecurityException, IOException {
    switch (request.get("op").asText()) {
      case "connect":
        connect(request);
        return null;
      case "execute":
        return execute(request);
      case "batch":
        batch(request.get("statements"));
        return null;
      case "copy":
        Row row = session.execute(request.get("select").asText()).one();
        session.execute(session.prepare(request.get("update").asText()).bind(cells(row)));
        return null;
      case "write_each":
        return writeEach(request);
      case "hosts":
        return hosts();
      case "protocol_version":
        return session.getContext().getProtocolVersion().getCode();
      case "schema_agrees":
        return session.checkSchemaAgreement();
      case "knows_column":
        return session
            .getMetadata()
            .getKeyspace(request.get("keyspace").asText())
            .flatMap(keyspace -> keyspace.getTable(request.get("table").asText()))
            .flatMap(table -> table.getColumn(request.get("column").asText()))
            .isPresent();
      case "refresh_schema":
        session.refreshSchema();
        return null;
      case "start_load":
        load = new Load(session, request);
        return null;
      case "stop_load":
        return load.stop();
      default:
        throw new IllegalArgumentException("unknown op " + request.get("op"));
    }
  }

  private void connect(JsonNode options) throws GeneralSecurityException, IOException {
    var config = DriverConfigLoader.programmaticBuilder().withString(REQUEST_CONSISTENCY, "QUORUM");
    if (!options.get("default_timeouts").asBoolean()) {
      config
          .withDuration(REQUEST_TIMEOUT, TIMEOUT)
          .withDuration(CONNECTION_INIT_QUERY_TIMEOUT, TIMEOUT)
          .withDuration(CONNECTION_SET_KEYSPACE_TIMEOUT, TIMEOUT)
          .withDuration(CONTROL_CONNECTION_TIMEOUT, TIMEOUT)
          .withDuration(CONTROL_CONNECTION_AGREEMENT_TIMEOUT, TIMEOUT)
          .withDuration(METADATA_SCHEMA_REQUEST_TIMEOUT, TIMEOUT);
    }
    if (options.hasNonNull("version")) {
      config.withString(PROTOCOL_VERSION, "V" + options.get("version").asInt());
    }
    if (options.hasNonNull("pool_size")) {
      config.withInt(CONNECTION_POOL_LOCAL_SIZE, options.get("pool_size").asInt());
    }
    if (options.hasNonNull("compression")) {
      config.withString(PROTOCOL_COMPRESSION, options.get("compression").asText());
    }
    CqlSessionBuilder builder =
        CqlSession.builder()
            .withConfigLoader(config.build())
            .addContactPoint(
                new InetSocketAddress(options.get("host").asText(), options.get("port").asInt()))
            .withLocalDatacenter(options.get("data_center").asText())
            .withKeyspace(options.get("keyspace").textValue());
    if (options.hasNonNull("login")) {
      JsonNode login = options.get("login");
      builder.withAuthCredentials(login.get("username").asText(), login.get("password").asText());
    }
    if (options.hasNonNull("authority")) {
      SSLContext context = trusting(options.get("authority").asText());
      builder.withSslEngineFactory(new ProgrammaticSslEngineFactory(context, null, true));
    }
    session = builder.build();
  }

  private static SSLContext trusting(String path) throws GeneralSecurityException, IOException {
    KeyStore roots = KeyStore.getInstance(KeyStore.getDefaultType());
    roots.load(null, null);
    try (var pem = new FileInputStream(path)) {
      var authority = CertificateFactory.getInstance("X.509").generateCertificate(pem);
      roots.setCertificateEntry("authority", authority);
    }
    var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(roots);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    return context;
  }

  private BatchableStatement<?> statement(JsonNode request) {
    String cql = request.get("cql").asText();
    if (!request.hasNonNull("values")) {
      return SimpleStatement.newInstance(cql);
    }
    return session.prepare(cql).bind(Main.values(request));
  }

  private Map<String, Object> execute(JsonNode request) {
    Statement<?> statement = statement(request).setTracing(request.get("tracing").asBoolean());
    if (request.hasNonNull("page_size")) {
      statement = statement.setPageSize(request.get("page_size").asInt());
    }
    ResultSet result = session.execute(statement);
    Map<String, Object> outcome = new HashMap<>();
    outcome.put("rows", result.map(Adapter::cells).all());
    outcome.put("pages", result.getExecutionInfos().size());
    outcome.put("trace_id", result.getExecutionInfo().getTracingId());
    return outcome;
  }

  private static Object[] cells(Row row) {
    return IntStream.range(0, row.size()).mapToObj(row::getObject).toArray();
  }

  private void batch(JsonNode statements) {
    var batch = BatchStatement.builder(BatchType.LOGGED);
    statements.forEach(request -> batch.addStatement(statement(request)));
    session.execute(batch.build());
  }

  private Queue<String> writeEach(JsonNode request) {
    var prepared = writes.computeIfAbsent(request.get("cql").asText(), session::prepare);
    int writers = request.get("writers").asInt();
    var slots = new Semaphore(writers);
    var errors = new ConcurrentLinkedQueue<String>();
    for (JsonNode key : request.get("keys")) {
      slots.acquireUninterruptibly();
      session
          .executeAsync(prepared.bind(key.asText()))
          .whenComplete(
              (result, error) -> {
                if (error != null) {
                  errors.add(error.toString());
                }
                slots.release();
              });
    }
    slots.acquireUninterruptibly(writers);
    return errors;
  }

  private Object[] hosts() {
    return session.getMetadata().getNodes().values().stream()
        .map(node -> (InetSocketAddress) node.getEndPoint().resolve())
        .map(address -> address.getAddress().getHostAddress() + ":" + address.getPort())
        .toArray();
  }
}
