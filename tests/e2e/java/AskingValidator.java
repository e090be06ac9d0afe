import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;

/**
 * Has a broker post each OAUTHBEARER token to the URL in the property {@code validator.url}. The
 * response is the token's expiry in milliseconds and its principal, or nothing for a bad token.
 */
public class AskingValidator implements AuthenticateCallbackHandler {
  private record Token(
      String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
      implements OAuthBearerToken {}

  @Override
  public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> jaas) {}

  @Override
  public void handle(Callback[] callbacks) throws IOException {
    if (callbacks[0] instanceof OAuthBearerValidatorCallback callback) {
      String[] verdict = ask(callback.tokenValue()).split(" ");
      if (verdict.length == 2) {
        long expiry = Long.parseLong(verdict[0]);
        callback.token(new Token(callback.tokenValue(), Set.of(), expiry, verdict[1], null));
      } else {
        callback.error("invalid_token", null, null);
      }
    }
  }

  private static String ask(String token) throws IOException {
    var connection = URI.create(System.getProperty("validator.url")).toURL().openConnection();
    connection.setDoOutput(true);
    try (var request = connection.getOutputStream()) {
      request.write(token.getBytes(StandardCharsets.UTF_8));
    }
    try (var response = connection.getInputStream()) {
      return new String(response.readAllBytes(), StandardCharsets.UTF_8);
    }
  }

  @Override
  public void close() {}
}
