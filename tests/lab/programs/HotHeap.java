import com.sun.net.httpserver.HttpServer;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import java.nio.file.Path;

/** Keeps writing to every page of a 450 MiB heap of noise, and answers HTTP meanwhile. */
public class HotHeap {
    static final int HEAP_MIB = 450, ROW_LONGS = 8192, ROWS_PER_MIB = 16, STRIDE = 64;
    static volatile long passes;

    public static void main(String[] arguments) throws Exception {
        HttpServer server = HttpServer.create(new InetSocketAddress(8080), 0);
        server.createContext("/", exchange -> {
            byte[] body = Long.toString(passes).getBytes();
            exchange.sendResponseHeaders(200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
        });
        server.start();

        long[][] rows = new long[HEAP_MIB * ROWS_PER_MIB][];
        for (int row = 0; row < rows.length; row++) rows[row] = noise((long) row * ROW_LONGS);
        System.out.println("working");

        long lastPass = arguments.length > 0 ? Long.parseLong(arguments[0]) : -1;
        do {
            for (long[] row : rows) add(row, 1);
            passes++;
            if (lastPass > 0 && passes % 20 == 0) System.out.println("progress " + passes);
        } while (passes != lastPass && !Files.exists(Path.of("/tmp/finish")));

        // With the passes taken off again, the result is the same however many there were.
        long hash = 0;
        for (long[] row : rows) {
            add(row, -passes);
            for (long value : row) hash = hash * 31 + value;
        }
        System.out.println("result " + Long.toHexString(hash));
        System.exit(0);
    }

    /** SplitMix64. */
    static long[] noise(long before) {
        long[] row = new long[ROW_LONGS];
        for (int i = 0; i < row.length; i++) {
            long bits = 1 + (before + i + 1) * 0x9e3779b97f4a7c15L;
            bits = (bits ^ (bits >>> 30)) * 0xbf58476d1ce4e5b9L;
            bits = (bits ^ (bits >>> 27)) * 0x94d049bb133111ebL;
            row[i] = bits ^ (bits >>> 31);
        }
        return row;
    }

    static void add(long[] row, long amount) {
        for (int i = 0; i < row.length; i += STRIDE) row[i] += amount;
    }
}
