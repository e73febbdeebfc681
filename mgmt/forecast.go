package mgmt

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/mgmt/internal/peers"
	"github.com/leveret/leveret/mgmt/internal/preview"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/forecast"
)

// forecastPatience bounds the reading of one vhost's messages on one node, in each round of a preview.
const forecastPatience = 3 * time.Second

const thisNode mesh.NodeID = 0

func (a *api) forecastRoutes() []route {
	if !a.forPeers {
		return nil
	}
	return []route{{pattern: "POST /api/forecast/{vhost}", role: auth.Administrator, handle: inVHost(forecastForPeer), largeBody: true}}
}

func forecastForPeer(r *request, v *vhost.VHost) (int, any) {
	var prospects []forecast.Prospect
	if err := r.decode(&prospects); err != nil {
		return badRequest(err)
	}
	return http.StatusOK, forecastHere(r.Context(), v, prospects)
}

func forecastHere(ctx context.Context, v *vhost.VHost, prospects []forecast.Prospect) []forecast.Forecast {
	ctx, cancel := context.WithTimeout(ctx, forecastPatience)
	defer cancel()
	forecasts := make([]forecast.Forecast, len(prospects))
	for i, p := range prospects {
		if q := v.FindQueue(p.Queue); q != nil {
			forecasts[i] = forecast.Of(ctx, q, p)
		}
	}
	return forecasts
}

// forecast implements preview.Forecaster. It asks each queue's leader, and
// where that gives no answer goes by the counts that it last reported.
func (r *request) forecast(v *vhost.VHost, prospects []forecast.Prospect) []forecast.Forecast {
	cluster := r.api.Cluster
	if cluster == nil || len(prospects) == 0 {
		return forecastHere(r.Context(), v, prospects)
	}
	cluster.Refresh()
	byLeader := map[mesh.NodeID][]int{}
	for i := range prospects {
		leader := thisNode
		q := v.FindQueue(prospects[i].Queue)
		if q != nil && cluster.Level() >= mesh.SecondLevel && needsLeader(q, &prospects[i]) {
			leader = cluster.Locate(q).Leader
		}
		byLeader[leader] = append(byLeader[leader], i)
	}
	forecasts := make([]forecast.Forecast, len(prospects))
	var asking sync.WaitGroup
	for leader, indexes := range byLeader {
		asked := make([]forecast.Prospect, len(indexes))
		for n, i := range indexes {
			asked[n] = prospects[i]
		}
		asking.Go(func() {
			for n, answer := range r.forecastAt(leader, v, asked) {
				forecasts[indexes[n]] = answer
			}
		})
	}
	asking.Wait()
	return forecasts
}

// needsLeader reports whether there are messages to read, which only another node has.
func needsLeader(q *vhost.Queue, p *forecast.Prospect) bool {
	status := q.Status()
	return q.Local() == nil && (status.Ready+status.Dead > 0 || len(p.Returning) > 0)
}

// forecastAt goes by the counts that are known here if the leader does not answer.
func (r *request) forecastAt(leader mesh.NodeID, v *vhost.VHost, prospects []forecast.Prospect) []forecast.Forecast {
	if leader != thisNode {
		var forecasts []forecast.Forecast
		caller := peers.Caller{Cluster: r.api.Cluster, Operator: true}
		err := caller.Post(r.Context(), leader, "/api/forecast/"+url.PathEscape(v.Name()), prospects, &forecasts)
		if err == nil && len(forecasts) == len(prospects) {
			return forecasts
		}
		r.api.Log.Debug().Err(err).Msg("another node gives no forecast")
	}
	return forecastHere(r.Context(), v, prospects)
}

// lossPreview answers the preview of an act on one queue.
func (r *request) lossPreview(q *vhost.Queue, p forecast.Prospect) (int, any) {
	return http.StatusOK, struct {
		Loss preview.Losses `json:"loss"`
	}{preview.Foresee(q.VHost(), p, r.forecast)}
}
