package leveret.conformance;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;

/** Hands what a listener or callback received to the check that waits for it. */
public final class Inbox<T> {
    private final BlockingQueue<T> items = new LinkedBlockingQueue<>();

    public void add(T item) {
        items.add(item);
    }

    public List<T> take(String what, int count) throws InterruptedException, TimeoutException {
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(Check.WAIT_SECONDS);
        List<T> taken = new ArrayList<>();
        while (taken.size() < count) {
            T item = items.poll(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
            if (item == null) {
                throw new TimeoutException(what + ": waited for " + count + ", got only " + taken);
            }
            taken.add(item);
        }
        return taken;
    }

    /** Waits for as many items as are wanted, which must be those, in that order. */
    public void expect(String what, List<T> want) throws InterruptedException, TimeoutException {
        Check.expect(what, take(what, want.size()), want);
    }
}
