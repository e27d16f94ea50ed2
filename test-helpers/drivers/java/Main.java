import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** Serves the adapter of either Java driver. The protocol is described in ../README.md. */
public final class Main {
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
      } catch (Exception error) {
        reply.putObject("error").put("code", Adapter.code(error)).put("message", error.toString());
      }
      replies.println(json.writeValueAsString(reply));
    }
    System.exit(0);
  }

  /** The values to bind to a statement. */
  static Object[] values(JsonNode request) {
    List<Object> values = new ArrayList<>();
    for (JsonNode value : request.get("values")) {
      if (value.isBoolean()) {
        values.add(value.booleanValue());
      } else {
        values.add(value.isNumber() ? value.numberValue() : value.textValue());
      }
    }
    return values.toArray();
  }
}
