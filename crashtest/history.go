package crashtest

import (
	"fmt"
	"math"
	"net/http"
	"slices"

	"github.com/anishathalye/porcupine"
)

// linearizable has clients make and delete one exchange. Each answer says whether it was there.
var linearizable = Row{
	Name:    "rival changes of topology",
	clients: []session{(*worker).contend, (*worker).contend, (*worker).contend},
	check:   (*audit).checkHistory,
}

const (
	contested = "exchanges/%2F/contested"
	// mostUnanswered bounds the check, whose time doubles with each.
	mostUnanswered = 12
)

type historyState struct {
	history    []*porcupine.Operation
	clock      int64
	unanswered int
}

var exchangeModel = porcupine.Model{
	Init: func() any { return false },
	Step: func(exists, declares, existed any) (bool, any) { return existed == nil || existed == exists, declares },
}

func (w *worker) contend() error {
	declares := w.oneIn(2)
	o := &porcupine.Operation{Input: declares, Return: math.MaxInt64}
	allowed := false
	err := w.note(func() {
		allowed = w.unanswered < mostUnanswered
		if allowed {
			w.unanswered++
			w.clock++
			o.Call = w.clock
			w.history = append(w.history, o)
		}
	})
	if err != nil || !allowed {
		return err
	}
	method := http.MethodDelete
	if declares {
		method = http.MethodPut
	}
	status, err := w.Ask(method, contested, object{"type": "fanout", "durable": true}, nil)
	if err != nil && status != http.StatusNotFound {
		return err
	}
	return w.note(func() {
		w.unanswered--
		w.clock++
		o.Return = w.clock
		o.Output = status == http.StatusNoContent
		if status == http.StatusNotFound { // the node may have looked only at its own copy
			w.history = slices.DeleteFunc(w.history, func(other *porcupine.Operation) bool { return other == o })
		}
	})
}

// checkHistory ends it with a declaration of its own, which later lives do not see.
func (a *audit) checkHistory() error {
	status, err := a.Ask(http.MethodPut, contested, object{"type": "fanout", "durable": true}, nil)
	if err != nil {
		return err
	}
	history := []porcupine.Operation{{Input: true, Output: status == http.StatusNoContent, Call: a.clock + 1, Return: a.clock + 2}}
	for _, o := range a.history {
		history = append(history, *o)
	}
	if !porcupine.CheckOperations(exchangeModel, history) {
		return fmt.Errorf("the topology is not linearizable: %v", history)
	}
	return nil
}
