package leveret.conformance;

import java.util.Map;
import java.util.Objects;
import java.util.UUID;

/** One messaging pattern, with its own topology and listeners. It throws if the broker gets it wrong. */
public interface Check {
    int WAIT_SECONDS = 30;

    /** Thrown by a check that needs something which this broker does not offer. */
    final class Skipped extends Exception {
        private static final long serialVersionUID = 1;

        public Skipped(String reason) {
            super(reason);
        }
    }

    void run() throws Exception;

    static void expect(String what, Object got, Object want) {
        if (!Objects.equals(got, want)) {
            throw new IllegalStateException(what + ": got " + got + ", want " + want);
        }
    }

    /** Returns a name that no other run on the same broker has. */
    static String unique(String label) {
        return "conformance.spring." + label + "." + UUID.randomUUID();
    }

    /** Runs every check, even after one fails, and returns whether none did. */
    static boolean runAll(String suite, Map<String, Check> checks) {
        expect("checks found", !checks.isEmpty(), true);
        int failed = 0;
        int skipped = 0;
        for (Map.Entry<String, Check> check : checks.entrySet()) {
            try {
                check.getValue().run();
                System.out.println("ok   " + check.getKey());
            } catch (Skipped e) {
                skipped++;
                System.out.println("skip " + check.getKey() + ": " + e.getMessage());
            } catch (Exception e) {
                failed++;
                System.out.println("FAIL " + check.getKey());
                e.printStackTrace(System.out);
            }
        }
        System.out.printf("%s: %d passed, %d failed, %d skipped%n",
                suite, checks.size() - failed - skipped, failed, skipped);
        return failed == 0;
    }

    static void requireBrokerUrl() {
        if (System.getenv().getOrDefault("AMQP_URL", "").isEmpty()) {
            System.err.println("spring: set AMQP_URL to the broker, or run `make conformance`");
            System.exit(1);
        }
    }
}
