package auth

import (
	"crypto/md5"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"fmt"
	"strings"
)

// Algorithm is a password's hash function, by RabbitMQ's name for it.
type Algorithm string

// MD5 is for users who come from RabbitMQ 3.5 or older.
const (
	SHA256 Algorithm = algorithmPrefix + "sha256"
	SHA512 Algorithm = algorithmPrefix + "sha512"
	MD5    Algorithm = algorithmPrefix + "md5"

	algorithmPrefix = "rabbit_password_hashing_"
	saltSize        = 4
)

// ParseAlgorithm takes RabbitMQ's name, or only its end.
func ParseAlgorithm(name string) (Algorithm, error) {
	switch a := Algorithm(algorithmPrefix + strings.TrimPrefix(strings.ToLower(name), algorithmPrefix)); a {
	case SHA256, SHA512, MD5:
		return a, nil
	}
	return "", fmt.Errorf("the hashing algorithm must be %s, %s or %s, not %q", SHA256, SHA512, MD5, name)
}

// Password is a salt and then the hash of the salt and the password, as in
// RabbitMQ, so that definitions move both ways. No password matches an empty Hash.
type Password struct {
	Algorithm Algorithm
	Hash      string
}

// NewPassword hashes a password with a fresh salt.
func NewPassword(a Algorithm, password string) Password {
	var salt [saltSize]byte
	_, _ = rand.Read(salt[:]) // it never fails
	return Password{a, a.hash(string(salt[:]), password)}
}

func (a Algorithm) hash(salt, password string) string {
	switch salted := []byte(salt + password); a {
	case SHA512:
		sum := sha512.Sum512(salted)
		return salt + string(sum[:])
	case MD5:
		sum := md5.Sum(salted)
		return salt + string(sum[:])
	default:
		sum := sha256.Sum256(salted)
		return salt + string(sum[:])
	}
}

// Matches takes as long for the zero Password as for any other. As in
// RabbitMQ, the empty password matches nothing.
func (p Password) Matches(password string) bool {
	salt := (p.Hash + "salt")[:saltSize] // any will do if there is no hash
	hash := p.Algorithm.hash(salt, password)
	return subtle.ConstantTimeCompare([]byte(hash), []byte(p.Hash)) == 1 && password != ""
}
