import com.datastax.oss.driver.api.core.AllNodesFailedException;
import com.datastax.oss.driver.api.core.auth.AuthenticationException;
import com.datastax.oss.driver.api.core.servererrors.AlreadyExistsException;
import com.datastax.oss.driver.api.core.servererrors.InvalidConfigurationInQueryException;
import com.datastax.oss.driver.api.core.servererrors.InvalidQueryException;
import com.datastax.oss.driver.api.core.servererrors.SyntaxError;
import com.datastax.oss.driver.api.core.servererrors.UnauthorizedException;
import com.datastax.oss.driver.api.core.servererrors.UnavailableException;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.security.GeneralSecurityException;
import java.util.List;
import java.util.Map;

/** Serves the Java driver's adapter. The protocol is described in ../README.md. */
public final class Main {
  private static final Map<Class<?>, Integer> ERROR_CODES =
      Map.of(
          AuthenticationException.class, 0x0100,
          UnavailableException.class, 0x1000,
          SyntaxError.class, 0x2000,
          UnauthorizedException.class, 0x2100,
          InvalidQueryException.class, 0x2200,
          InvalidConfigurationInQueryException.class, 0x2300,
          AlreadyExistsException.class, 0x2400);

  private Main() {}

  public static void main(String[] arguments) throws IOException {
    System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "warn");
    ObjectMapper json = new ObjectMapper();
    Adapter adapter = new Adapter();
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      JsonNode request = json.readTree(line);
      ObjectNode reply = json.createObjectNode();
      try {
        reply.putPOJO("ok", adapter.handle(request));
      } catch (GeneralSecurityException | IOException | RuntimeException error) {
        reply.putObject("error").put("code", code(error)).put("message", error.toString());
      }
      replies.println(json.writeValueAsString(reply));
    }
    System.exit(0);
  }

  private static Integer code(Throwable error) {
    if (error instanceof AllNodesFailedException) {
      var byNode = ((AllNodesFailedException) error).getAllErrors().values();
      return byNode.stream().flatMap(List::stream).findFirst().map(Main::code).orElse(null);
    }
    return ERROR_CODES.get(error.getClass());
  }
}
