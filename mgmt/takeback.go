package mgmt

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost/forecast"
)

func (a *api) takeBackRoutes() []route {
	const takeBack = "POST " + consumerPath + "/take-back"
	return []route{
		{pattern: takeBack, role: auth.Management, handle: onConsumer(onTakeBack(a.takeBack))},
		{pattern: takeBack + "/preview", role: auth.Management, handle: onConsumer(onTakeBack(previewTakeBack)), holds: streamMemory},
	}
}

const takeBackPatience = 5 * time.Second

// onTakeBack checks the user and the body.
func onTakeBack(handle func(*request, view.Consumer, session.Afterwards) (int, any)) func(*request, view.Consumer) (int, any) {
	return func(r *request, c view.Consumer) (int, any) {
		if c.Channel.Connection.User() != r.user.Name && !r.user.Is(auth.Administrator) {
			return notYours()
		}
		body := struct{ Then session.Afterwards }{session.Pause}
		if err := cmp.Or(form.OnlyParameters(r.URL.Query()), form.DecodeKnown(r.Body, &body)); err != nil {
			return badRequest(err)
		}
		if body.Then != session.Pause && body.Then != session.Continue && body.Then != session.Cancel {
			return badRequest(fmt.Errorf("then must be pause, continue or cancel, not %.40q", body.Then))
		}
		return handle(r, c, body.Then)
	}
}

func previewTakeBack(r *request, c view.Consumer, then session.Afterwards) (int, any) {
	if err := c.CheckTakeBack(then); err != nil {
		return failed(err)
	}
	return r.lossPreview(c.Queue, forecast.ProspectOfReturn(c.Queue, c.Held()))
}

func (a *api) takeBack(r *request, c view.Consumer, then session.Afterwards) (int, any) {
	ctx, cancel := context.WithTimeout(r.Context(), takeBackPatience)
	defer cancel()
	taken, err := c.TakeBack(ctx, then)
	if err != nil {
		return failed(err)
	}
	a.Log.Info().Str("user", r.user.Name).Str("channel", c.Channel.Name()).Str("consumer", c.Tag).Int("messages", taken).Str("then", string(then)).
		Msg("took a consumer's messages back")
	return http.StatusOK, object.Object{"messages", taken}
}
