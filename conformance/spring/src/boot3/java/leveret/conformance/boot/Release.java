package leveret.conformance.boot;

import org.springframework.amqp.rabbit.config.DirectRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.support.converter.Jackson2JsonMessageConverter;
import org.springframework.amqp.support.converter.MessageConverter;
import org.springframework.boot.actuate.amqp.RabbitHealthIndicator;
import org.springframework.boot.autoconfigure.amqp.DirectRabbitListenerContainerFactoryConfigurer;
import org.springframework.context.ApplicationContext;

/** The classes whose names depend on the release, as Spring Boot 3 has them. */
final class Release {
    private Release() {}

    static MessageConverter jsonConverter() {
        return new Jackson2JsonMessageConverter();
    }

    static void configure(
            ApplicationContext context, DirectRabbitListenerContainerFactory factory, ConnectionFactory connections) {
        context.getBean(DirectRabbitListenerContainerFactoryConfigurer.class).configure(factory, connections);
    }

    static HealthCheck.Report health(ApplicationContext context) {
        var health = context.getBean(RabbitHealthIndicator.class).health();
        return new HealthCheck.Report(health.getStatus().getCode(), health.getDetails());
    }
}
