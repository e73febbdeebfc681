package leveret.conformance;

import java.util.Objects;
import java.util.UUID;

/** One messaging pattern, with its own topology and listeners. It throws if the broker gets it wrong. */
interface Check {
    int WAIT_SECONDS = 15;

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
}
