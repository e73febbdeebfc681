package ctl

import (
	"bufio"
	"encoding/base64"
	"net/http"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
)

func userVerbs() []verb {
	return []verb{
		{name: "add_user", args: "USER [PASSWORD]", about: "create a user, reading the password from standard input if it is not given", run: addUser,
			options: []option{{name: "pre-hashed-password", about: "the password is what hash_password printed"}}},
		{name: "delete_user", args: "USER", about: "delete a user and close their connections", run: deleteUser},
		{name: "change_password", args: "USER [PASSWORD]", about: "set a user's password", run: changePassword},
		{name: "clear_password", args: "USER", about: "stop a user from logging in by password", run: clearPassword},
		{name: "authenticate_user", args: "USER [PASSWORD]", about: "check a user's password", run: authenticateUser},
		{name: "set_user_tags", args: "USER [TAG...]", about: "replace a user's tags", run: setUserTags,
			words: []string{"administrator", "monitoring", "policymaker", "management", "impersonator"}},
		{name: "list_users", about: "list users and their tags", run: listUsers, readOnly: true},
		{name: "hash_password", args: "[PASSWORD]", about: "print a password's salted SHA-256 hash", run: hashPassword, offline: true},
	}
}

// password returns the argument at index, or else a line of standard input.
// If there is neither, the failure has the given status.
func (c *call) password(index, status int) (string, error) {
	if index < len(c.args) {
		return c.args[index], nil
	}
	if f, ok := c.Stdin.(*os.File); ok && term.IsTerminal(int(f.Fd())) {
		c.write(c.Stderr, "Password: ")
		typed, err := term.ReadPassword(int(f.Fd()))
		return string(typed), err
	}
	lines := bufio.NewScanner(c.Stdin)
	lines.Scan()
	if err := lines.Err(); err != nil {
		return "", failf(exitData, "cannot read the password: %v", err)
	}
	// As in rabbitmqctl, spaces around it go. PowerShell adds the byte-order mark.
	password := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\uFEFF"))
	switch {
	case password == "":
		return "", failf(status, "Password is not provided via argument or stdin")
	case !utf8.ValidString(password):
		return "", failf(exitData, "the password is not UTF-8")
	default:
		return password, nil
	}
}

// clearText is the body that sets a password. Nobody can log in with an empty one.
func clearText(password string) fields {
	if password == "" {
		return fields{"password_hash": ""}
	}
	return fields{"password": password}
}

// preHashed is the body that sets a hash, whose length tells its algorithm.
func preHashed(text string) (fields, error) {
	hash, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return nil, failf(exitData, "Could not Base64 decode provided password hash value")
	}
	for _, a := range []auth.Algorithm{auth.SHA256, auth.SHA512, auth.MD5} {
		if len(hash) == len(auth.NewPassword(a, "").Hash) {
			return fields{"password_hash": text, "hashing_algorithm": a}, nil
		}
	}
	return nil, failf(exitData, "the password hash is not a salted SHA-256, SHA-512 or MD5; make one with hash_password")
}

func addUser(c *call) error {
	name := c.args[0]
	c.banner(`Adding user "%s" ...`, name)
	password, err := c.password(1, exitData)
	if err != nil {
		return err
	}
	body := clearText(password)
	if c.on("pre-hashed-password") {
		body, err = preHashed(password)
		if err != nil {
			return err
		}
	}
	err = c.node.Get(remote.API("users", name), nil)
	if err == nil {
		return failf(exitSoftware, `User "%s" already exists`, name)
	}
	if !remote.IsMissing(err) {
		return err
	}
	body["tags"] = []string{}
	if err := c.node.Put(remote.API("users", name), body); err != nil {
		return err
	}
	c.banner("Done. The user can reach no virtual host yet: see '%s help set_permissions'.", c.tool)
	return nil
}

func deleteUser(c *call) error {
	c.banner(`Deleting user "%s" ...`, c.args[0])
	return orMissing(c.node.Delete(remote.API("users", c.args[0])), nil)
}

// updateUser changes the fields in body, of a user who exists.
func (c *call) updateUser(body fields, statusIfMissing int) error {
	if err := c.needUser(statusIfMissing, c.args[0]); err != nil {
		return err
	}
	return c.node.Put(remote.API("users", c.args[0]), body)
}

func changePassword(c *call) error {
	c.banner(`Changing password for user "%s" ...`, c.args[0])
	password, err := c.password(1, exitSoftware)
	if err != nil {
		return err
	}
	return c.updateUser(clearText(password), exitNoUser)
}

func clearPassword(c *call) error {
	c.banner(`Clearing password for user "%s" ...`, c.args[0])
	return c.updateUser(clearText(""), exitUnavailable)
}

func setUserTags(c *call) error {
	c.banner(`Setting tags for user "%s" to [%s] ...`, c.args[0], strings.Join(c.args[1:], ", "))
	return c.updateUser(fields{"tags": c.args[1:]}, exitNoUser)
}

func authenticateUser(c *call) error {
	name := c.args[0]
	c.banner(`Authenticating user "%s" ...`, name)
	password, err := c.password(1, exitSoftware)
	if err != nil {
		return err
	}
	err = c.node.Do(http.MethodPost, remote.API("users", name, "authenticate"), fields{"password": password}, nil)
	if remote.Status(err) == http.StatusForbidden || remote.IsMissing(err) {
		return failf(exitData, `failed to authenticate user "%s": invalid credentials`, name)
	}
	if err != nil {
		return err
	}
	return c.say("Success")
}

func listUsers(c *call) error {
	return c.list(listing{path: remote.API("users"), columns: plain("user=name tags")}, "Listing users ...")
}

func hashPassword(c *call) error {
	c.banner("Will hash provided password")
	password, err := c.password(0, exitUsage)
	if err != nil {
		return err
	}
	if password == "" {
		return failf(exitData, "the password cannot be an empty string")
	}
	return c.say("%s", base64.StdEncoding.EncodeToString([]byte(auth.NewPassword(auth.SHA256, password).Hash)))
}
