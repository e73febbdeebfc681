package mgmt

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
)

// list filters, sorts and pages as the request asks.
func list[T any](r *request, l listing.List[T]) (int, any) {
	answer, err := l.Answer(r.URL.Query())
	if wrong, ok := errors.AsType[*listing.Error](err); ok {
		return http.StatusBadRequest, problem{wrong.Kind, wrong.Reason}
	}
	return http.StatusOK, answer
}

// listInOrder is for items that have their usual order already.
func listInOrder[T any](r *request, items []T, render func(T) object.Object) (int, any) {
	return list(r, listing.List[T]{Items: items, Render: render})
}

// listObjects is for a short list, in its usual order.
func listObjects(r *request, objects []object.Object) (int, any) {
	return listInOrder(r, objects, func(o object.Object) object.Object { return o })
}

func emptyList(r *request) (int, any) { return listObjects(r, nil) }

// listOfAllNodes adds the others' items to a list. The fields at group and name are what its Place gives.
func listOfAllNodes[T any](r *request, l listing.List[T], group, name string) (int, any) {
	all := r.elsewhere()
	if len(all) == 0 {
		return list(r, l)
	}
	for _, item := range l.Items {
		all = append(all, l.Render(item))
	}
	return list(r, listing.List[object.Object]{
		Items: all, Render: func(o object.Object) object.Object { return o },
		Place: func(o object.Object) (string, string) { return o.Text(group), o.Text(name) },
		Alias: func(o object.Object) string { return cmp.Or(o.Text("user_provided_name"), o.Text(name)) },
	})
}
