import java.util.Arrays;
import java.util.Random;

/** usage: java Churn LIVE_MIB REPLACEMENTS. The live set is steady, but garbage fills whatever heap there is. */
public class Churn {
    public static void main(String[] arguments) {
        byte[][] live = new byte[Integer.parseInt(arguments[0]) * 32][];
        Arrays.setAll(live, slot -> new byte[32 * 1024]);
        Random random = new Random(0);
        long sum = 0;
        for (int pass = 0; pass < 8; pass++) sum += Arrays.deepHashCode(live);
        for (int left = Integer.parseInt(arguments[1]); left > 0; left--) {
            int slot = random.nextInt(live.length);
            sum += Arrays.hashCode(live[slot]);
            live[slot] = new byte[32 * 1024];
        }
        System.out.println(sum);
    }
}
