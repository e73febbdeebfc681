// Package router finds the route for a path as RabbitMQ does, which
// http.ServeMux cannot: a segment may be empty or just "%2F", a slash may
// trail, and patterns may overlap.
package router

import (
	"net/http"
	"strings"
)

// Router is a tree of path segments. The zero Router has no routes.
type Router[T any] struct {
	literals map[string]*Router[T]
	wildcard *Router[T]
	methods  []method[T]
}

type method[T any] struct {
	name     string
	segments []string
	target   T
}

// Add takes a pattern such as "GET /api/queues/{vhost}", and panics if it is taken.
func (r *Router[T]) Add(pattern string, target T) {
	name, path, _ := strings.Cut(pattern, " ")
	segments := split(path)
	for _, segment := range segments {
		r = r.child(segment)
	}
	for _, m := range r.methods {
		if m.name == name {
			panic("two routes for " + pattern)
		}
	}
	r.methods = append(r.methods, method[T]{name, segments, target})
}

func (r *Router[T]) child(segment string) *Router[T] {
	if strings.HasPrefix(segment, "{") {
		if r.wildcard == nil {
			r.wildcard = &Router[T]{}
		}
		return r.wildcard
	}
	if r.literals == nil {
		r.literals = map[string]*Router[T]{}
	}
	if r.literals[segment] == nil {
		r.literals[segment] = &Router[T]{}
	}
	return r.literals[segment]
}

// maxSegments is more than any pattern has.
const maxSegments = 16

func split(path string) []string {
	return strings.SplitN(strings.TrimSuffix(path, "/"), "/", maxSegments)
}

// Find returns the target for the request's method at an escaped path, and
// sets the request's path values, still escaped. allowed lists the path's
// methods, and is empty for an unknown path. A literal segment beats a wildcard.
func (r *Router[T]) Find(request *http.Request, path string) (target T, found bool, allowed []string) {
	segments := split(path)
	for _, m := range r.methodsAt(segments) {
		if m.name == http.MethodGet {
			allowed = append(allowed, http.MethodHead)
		}
		allowed = append(allowed, m.name)
		answers := m.name == request.Method || m.name == http.MethodGet && request.Method == http.MethodHead
		if !answers {
			continue
		}
		target, found = m.target, true
		for i, segment := range m.segments {
			if strings.HasPrefix(segment, "{") {
				request.SetPathValue(strings.Trim(segment, "{}"), segments[i])
			}
		}
	}
	return target, found, allowed
}

func (r *Router[T]) methodsAt(segments []string) []method[T] {
	if r == nil {
		return nil
	}
	if len(segments) == 0 {
		return r.methods
	}
	if methods := r.literals[segments[0]].methodsAt(segments[1:]); methods != nil {
		return methods
	}
	return r.wildcard.methodsAt(segments[1:])
}
