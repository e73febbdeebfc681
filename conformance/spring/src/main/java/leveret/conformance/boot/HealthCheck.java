package leveret.conformance.boot;

import java.util.Map;
import leveret.conformance.Check;
import org.springframework.context.ApplicationContext;
import org.springframework.stereotype.Component;

/** The actuator finds the broker up, and reads its version. */
@Component
class HealthCheck implements Check {
    record Report(String status, Map<String, Object> details) {}

    private final ApplicationContext context;

    HealthCheck(ApplicationContext context) {
        this.context = context;
    }

    @Override
    public void run() {
        Report report = Release.health(context);
        Check.expect("the status in " + report, report.status(), "UP");
        String version = String.valueOf(report.details().get("version"));
        Check.expect(version + " is a version", version.matches("\\d+\\.\\d+\\.\\d+"), true);
    }
}
