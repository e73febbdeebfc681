package mgmt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

type policyRoutes struct {
	node     Node
	operator bool
}

type policyJSON struct {
	VHost      string         `json:"vhost"`
	Name       string         `json:"name"`
	Pattern    *string        `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Definition map[string]any `json:"definition"`
	Priority   int64          `json:"priority"`
}

func (p policyRoutes) get(r *http.Request) (int, any) {
	v := p.node.VHost(pathValue(r, "vhost"))
	if v == nil {
		return notFound()
	}
	policy, found := v.Policy(pathValue(r, "name"), p.operator)
	if !found {
		return notFound()
	}
	definition := map[string]any{}
	for _, field := range policy.Definition {
		definition[field.Name] = field.Value
	}
	return http.StatusOK, policyJSON{v.Name(), policy.Name, &policy.Pattern, policy.ApplyTo, definition, policy.Priority}
}

func (p policyRoutes) put(r *http.Request) (int, any) {
	v := p.node.VHost(pathValue(r, "vhost"))
	if v == nil {
		return notFound()
	}
	var body policyJSON
	decoder := json.NewDecoder(r.Body)
	decoder.UseNumber()
	if err := decoder.Decode(&body); err != nil {
		return badRequest(fmt.Errorf("the body is not a policy in JSON: %w", err))
	}
	if body.Pattern == nil {
		return badRequest(errors.New("the policy has no pattern"))
	}
	definition, err := flatTable(body.Definition)
	if err != nil {
		return badRequest(err)
	}
	result, err := v.Do(vhost.SetPolicy{
		Name: pathValue(r, "name"), Operator: p.operator, Pattern: *body.Pattern,
		ApplyTo: cmp.Or(body.ApplyTo, "all"), Priority: body.Priority, Definition: definition,
	})
	switch {
	case err != nil:
		return badRequest(err)
	case result.Existed:
		return http.StatusNoContent, nil
	}
	return http.StatusCreated, nil
}

func (p policyRoutes) delete(r *http.Request) (int, any) {
	v := p.node.VHost(pathValue(r, "vhost"))
	if v == nil {
		return notFound()
	}
	result, err := v.Do(vhost.DeletePolicy{Name: pathValue(r, "name"), Operator: p.operator})
	switch {
	case err != nil:
		return badRequest(err)
	case !result.Existed:
		return notFound()
	}
	return http.StatusNoContent, nil
}

// flatTable converts a JSON object of strings, integers and booleans.
func flatTable(object map[string]any) (table amqp.Table, err error) {
	for _, name := range slices.Sorted(maps.Keys(object)) {
		field := amqp.Field{Name: name, Value: object[name]}
		switch value := field.Value.(type) {
		case string, bool:
		case json.Number:
			if field.Value, err = value.Int64(); err != nil {
				return nil, fmt.Errorf("%q must be an integer of up to 64 bits, not %s", name, value)
			}
		default:
			return nil, fmt.Errorf("%q must be a string, an integer or a boolean", name)
		}
		table = append(table, field)
	}
	return table, nil
}
