import java.io.ByteArrayInputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;

/** Posts each body to a URL with the JDK's defaults, which offer h2c, and prints one line for each. */
class Post {
    public static void main(String[] args) throws Exception {
        var client = HttpClient.newHttpClient();
        for (int at = 1; at < args.length; at++) {
            var body = args[at].getBytes("UTF-8");
            var sized = HttpRequest.BodyPublishers.ofByteArray(body);
            var chunked = HttpRequest.BodyPublishers.ofInputStream(() -> new ByteArrayInputStream(body));
            var request = HttpRequest.newBuilder(URI.create(args[0])).header("Content-Type", "application/json");
            var response = client.send(
                request.POST(at % 2 == 0 ? sized : chunked).build(), HttpResponse.BodyHandlers.ofString());
            System.out.println(response.statusCode() + " " + response.body().replace("\n", ""));
        }
    }
}
