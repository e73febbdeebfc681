package leveret.conformance.cloud;

import java.util.function.Consumer;
import leveret.conformance.Inbox;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.context.config.annotation.RefreshScope;
import org.springframework.cloud.context.scope.refresh.RefreshScopeRefreshedEvent;
import org.springframework.context.annotation.Bean;
import org.springframework.context.event.EventListener;

/** One instance of a service. cloud.properties binds its functions. */
@SpringBootApplication
class Instance {
    record Receipt(int instance, String payload) {}

    /** Keeps the value that it was made with until a refresh. */
    static class Greeting {
        private final String text;

        Greeting(String text) {
            this.text = text;
        }

        String text() {
            return text;
        }
    }

    // The instances run in one process, and report to the same inboxes.
    static final Inbox<Receipt> SHIPPED = new Inbox<>();
    static final Inbox<Receipt> AUDITED = new Inbox<>();
    static final Inbox<Receipt> POSTED = new Inbox<>();
    static final Inbox<String> REFUSED = new Inbox<>();
    static final Inbox<Integer> REFRESHED = new Inbox<>();

    private final int index;

    Instance(@Value("${spring.cloud.stream.instance-index}") int index) {
        this.index = index;
    }

    @Bean
    Consumer<String> ship() {
        return order -> SHIPPED.add(new Receipt(index, order));
    }

    @Bean
    Consumer<String> audit() {
        return order -> AUDITED.add(new Receipt(index, order));
    }

    @Bean
    Consumer<String> post() {
        return entry -> POSTED.add(new Receipt(index, entry));
    }

    @Bean
    Consumer<String> refuse() {
        return payment -> {
            REFUSED.add(payment);
            throw new IllegalStateException("failing on purpose");
        };
    }

    @Bean
    @RefreshScope
    Greeting greeting(@Value("${greeting}") String text) {
        return new Greeting(text);
    }

    @EventListener(RefreshScopeRefreshedEvent.class)
    void onRefresh() {
        REFRESHED.add(index);
    }
}
