package leveret.conformance.boot;

import java.util.Comparator;
import java.util.Map;
import java.util.TreeMap;
import leveret.conformance.Check;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Exchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.config.DirectRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.amqp.support.converter.MessageConverter;
import org.springframework.boot.Banner;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.SpringBootVersion;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationContext;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/** Runs every {@link Check} bean against the broker at AMQP_URL, and exits 1 if any fails. */
@SpringBootApplication
public class Application {
    public static void main(String[] args) {
        Check.requireBrokerUrl();
        SpringApplication application = new SpringApplication(Application.class);
        application.setBannerMode(Banner.Mode.OFF);

        int status = 1;
        try (ConfigurableApplicationContext context = application.run(args)) {
            // Listeners retry a failed connection or declaration for ever. This throws instead.
            context.getBean(AmqpAdmin.class).initialize();
            boolean passed = Check.runAll("spring boot " + SpringBootVersion.getVersion(), checks(context));
            deleteTopology(context);
            status = passed ? 0 : 1;
        } catch (RuntimeException e) {
            e.printStackTrace();
            status = 1;
        }
        System.exit(status);
    }

    /** For the listeners that name it. The others use Boot's own factory, of simple containers. */
    @Bean
    DirectRabbitListenerContainerFactory direct(ApplicationContext context, ConnectionFactory connections) {
        var factory = new DirectRabbitListenerContainerFactory();
        Release.configure(context, factory, connections);
        return factory;
    }

    @Bean
    MessageConverter jsonConverter() {
        return Release.jsonConverter();
    }

    /** Recovery goes last, as it stops the listeners of the others. */
    private static Map<String, Check> checks(ApplicationContext context) {
        Map<String, Check> checks = new TreeMap<>(
                Comparator.<String, Boolean>comparing("recovery"::equals).thenComparing(name -> name));
        checks.putAll(context.getBeansOfType(Check.class));
        return checks;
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
