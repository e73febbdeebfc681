package mgmt

import (
	"net/http"

	"github.com/leveret/leveret/internal/auth"
)

func (a *api) healthRoutes() []route {
	return []route{
		{pattern: "GET /healthz", role: anyone, handle: healthy},
		{pattern: "GET /api/health/checks/alarms", role: auth.Management, handle: a.checkAlarms},
	}
}

func healthy(*request) (int, any) { return http.StatusOK, map[string]string{"status": "ok"} }

func (a *api) checkAlarms(r *request) (int, any) {
	if reason := a.Monitor.Alarms().Reason(); reason != "" {
		return http.StatusServiceUnavailable, map[string]string{"status": "failed", "reason": reason}
	}
	return healthy(r)
}
