// Package auth knows what a user is and how one proves it.
package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net/netip"
)

// Guest is the user that a new node has, and its password.
const Guest = "guest"

const saltSize = 4

// The reasons for which a login fails. Only the log tells them apart.
var (
	ErrBadCredentials = errors.New("wrong user name or password")
	ErrNotLoopback    = errors.New("this user may connect from loopback only")
)

// User is someone who may log in.
type User struct {
	Name string
	// PasswordHash is RabbitMQ's, so that definitions move both ways: a salt,
	// then the SHA-256 of the salt and the password.
	PasswordHash string
}

// NewUser returns a user with a freshly salted password.
func NewUser(name, password string) User {
	return User{name, hash(rand.Text()[:saltSize], password)}
}

func hash(salt, password string) string {
	sum := sha256.Sum256([]byte(salt + password))
	return salt + string(sum[:])
}

// Check says whether u may log in with a password from an address. The zero
// User, which stands for an unknown name, takes as long to be refused.
func (u User) Check(password string, from netip.Addr) error {
	salt := (u.PasswordHash + "salt")[:saltSize]
	if subtle.ConstantTimeCompare([]byte(hash(salt, password)), []byte(u.PasswordHash)) != 1 {
		return ErrBadCredentials
	}
	if u.Name == Guest && !from.Unmap().IsLoopback() {
		return ErrNotLoopback
	}
	return nil
}
