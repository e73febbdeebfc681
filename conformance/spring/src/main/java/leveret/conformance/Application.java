package leveret.conformance;

import java.util.Map;
import java.util.TreeMap;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Exchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.boot.Banner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;

/** Runs every {@link Check} bean against the broker at AMQP_URL, and exits 1 if any fails. */
@SpringBootApplication
public class Application {
    public static void main(String[] args) {
        if (System.getenv().getOrDefault("AMQP_URL", "").isEmpty()) {
            System.err.println("spring: set AMQP_URL to the broker, or run `make conformance`");
            System.exit(1);
        }
        SpringApplication application = new SpringApplication(Application.class);
        application.setBannerMode(Banner.Mode.OFF);

        int status = 1;
        try (ConfigurableApplicationContext context = application.run(args)) {
            // Listeners retry a failed connection or declaration for ever. This throws instead.
            context.getBean(AmqpAdmin.class).initialize();
            int failed = runChecks(context);
            deleteTopology(context);
            status = failed == 0 ? 0 : 1;
        } catch (RuntimeException e) {
            e.printStackTrace();
            status = 1;
        }
        System.exit(status);
    }

    private static int runChecks(ApplicationContext context) {
        Map<String, Check> checks = new TreeMap<>(context.getBeansOfType(Check.class));
        Check.expect("checks found", !checks.isEmpty(), true);
        int failed = 0;
        for (Map.Entry<String, Check> check : checks.entrySet()) {
            try {
                check.getValue().run();
                System.out.println("ok   " + check.getKey());
            } catch (Exception e) {
                failed++;
                System.out.println("FAIL " + check.getKey());
                e.printStackTrace(System.out);
            }
        }
        System.out.printf("spring: %d passed, %d failed%n", checks.size() - failed, failed);
        return failed;
    }

    private static void deleteTopology(ApplicationContext context) {
        // A running listener would declare its queue again.
        context.getBean(RabbitListenerEndpointRegistry.class).stop();
        AmqpAdmin admin = context.getBean(AmqpAdmin.class);
        for (Declarables topology : context.getBeansOfType(Declarables.class).values()) {
            topology.getDeclarablesByType(Queue.class).forEach(queue -> admin.deleteQueue(queue.getName()));
            topology.getDeclarablesByType(Exchange.class).forEach(exchange -> admin.deleteExchange(exchange.getName()));
        }
    }
}
