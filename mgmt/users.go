package mgmt

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/topology"
)

func (a *api) userRoutes() []route {
	const one = " /api/users/{user}"
	return []route{
		{pattern: "GET /api/whoami", role: auth.Management, handle: whoAmI},
		{pattern: "GET /api/users", role: auth.Administrator, handle: a.listAllUsers, lists: shortList},
		{pattern: "GET /api/users/without-permissions", role: auth.Administrator, handle: a.listUsersWithoutPermissions, lists: shortList},
		{pattern: "POST /api/users/bulk-delete", role: auth.Administrator, handle: a.deleteUsers},
		{pattern: "GET" + one, role: auth.Administrator, handle: onUser(getUser)},
		{pattern: "PUT" + one, role: auth.Administrator, handle: a.putUser},
		{pattern: "DELETE" + one, role: auth.Administrator, handle: a.deleteUser},
		{pattern: "POST" + one + "/authenticate", role: auth.Administrator, handle: a.checkPassword},
		{pattern: "GET /api/auth/hash_password/{password}", role: auth.Administrator, handle: a.hashPassword},
	}
}

func onUser(handle func(*request, *auth.User) (int, any)) handler {
	return func(r *request) (int, any) {
		if u := r.api.Topology.User(r.path("user")); u != nil {
			return handle(r, u)
		}
		return notFound()
	}
}

func whoAmI(r *request) (int, any) {
	return http.StatusOK, object.Object{"name", r.user.Name, "tags", r.user.Tags, "is_internal_user", true}
}

func listUsers(r *request, users []*auth.User) (int, any) {
	return list(r, listing.List[*auth.User]{Items: users, Render: view.User, Place: func(u *auth.User) (string, string) { return "", u.Name }})
}

func (a *api) listAllUsers(r *request) (int, any) { return listUsers(r, a.Topology.Users()) }

func (a *api) listUsersWithoutPermissions(r *request) (int, any) {
	permissions, _ := a.Topology.Permissions()
	permitted := map[string]bool{}
	for _, p := range permissions {
		permitted[p.User] = true
	}
	return listUsers(r, slices.DeleteFunc(a.Topology.Users(), func(u *auth.User) bool { return permitted[u.Name] }))
}

func getUser(_ *request, u *auth.User) (int, any) { return http.StatusOK, view.User(u) }

type userBody struct {
	Password  *string
	Hash      *string `json:"password_hash"`
	Algorithm string  `json:"hashing_algorithm"`
	Tags      *tablejson.Tags
}

// password returns nil if the body has none. An empty one is a password that nothing matches.
func (b userBody) password(algorithm auth.Algorithm) (_ *auth.Password, err error) {
	if b.Algorithm != "" {
		algorithm, err = auth.ParseAlgorithm(b.Algorithm)
		if err != nil {
			return nil, err
		}
	}
	plain := *cmp.Or(b.Password, new(""))
	hash := *cmp.Or(b.Hash, new(""))
	switch {
	case b.Password == nil && b.Hash == nil:
		return nil, nil
	case plain != "" && hash != "":
		return nil, errors.New("give password or password_hash, not both")
	case plain != "":
		return new(auth.NewPassword(algorithm, plain)), nil
	}
	decoded, err := base64.StdEncoding.DecodeString(hash)
	if err != nil {
		return nil, errors.New("password_hash is not base64")
	}
	return &auth.Password{Algorithm: algorithm, Hash: string(decoded)}, nil
}

// checkUnprotected keeps a user with the tag "protected" for the local operator to change.
func (a *api) checkUnprotected(name string) error {
	if u := a.Topology.User(name); u != nil && !a.trusted && slices.Contains(u.Tags, "protected") {
		return fmt.Errorf("the user '%s' is protected, and cannot be changed over the HTTP API", name)
	}
	return nil
}

func (a *api) putUser(r *request) (int, any) {
	var body userBody
	name := r.path("user")
	if err := cmp.Or(r.decode(&body), a.checkUnprotected(name)); err != nil {
		return badRequest(err)
	}
	password, err := body.password(a.PasswordAlgorithm)
	if err != nil {
		return badRequest(err)
	}
	if body.Tags == nil && a.Topology.User(name) == nil {
		return badRequest(form.Missing("tags for a new user, even if they are empty"))
	}
	return stored(r.do(topology.PutUser{Name: name, Password: password, Tags: (*[]string)(body.Tags)}))
}

func (a *api) deleteUser(r *request) (int, any) {
	if err := a.checkUnprotected(r.path("user")); err != nil {
		return badRequest(err)
	}
	return removed(r.do(topology.DeleteUser{Name: r.path("user")}))
}

func (a *api) deleteUsers(r *request) (int, any) {
	var body struct{ Users []string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Users == nil {
		return badRequest(form.Missing("users"))
	}
	for _, name := range body.Users {
		if err := a.checkUnprotected(name); err != nil {
			return badRequest(err)
		}
	}
	for _, name := range body.Users {
		if _, err := r.do(topology.DeleteUser{Name: name}); err != nil {
			return failed(err)
		}
	}
	return noContent(r)
}

// checkPassword is not slowed, as an administrator can read the hash anyway.
func (a *api) checkPassword(r *request) (int, any) {
	var body struct{ Password *string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Password == nil {
		return badRequest(form.Missing("password"))
	}
	if u := a.Topology.User(r.path("user")); u == nil || !u.Password.Matches(*body.Password) {
		return http.StatusForbidden, problem{"forbidden", auth.ErrBadCredentials.Error()}
	}
	return noContent(r)
}

func (a *api) hashPassword(r *request) (int, any) {
	hash := auth.NewPassword(a.PasswordAlgorithm, r.path("password")).Hash
	return http.StatusOK, object.Object{"ok", base64.StdEncoding.EncodeToString([]byte(hash))}
}
