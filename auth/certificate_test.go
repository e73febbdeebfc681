package auth

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net/url"
	"strings"
	"testing"

	"github.com/leveret/leveret/conformance/testcert"
)

func TestIdentity(t *testing.T) {
	one := func(value string, id ...int) pkix.RelativeDistinguishedNameSET {
		return pkix.RelativeDistinguishedNameSET{{Type: id, Value: value}}
	}
	subject, err := asn1.Marshal(pkix.RDNSequence{
		one("app", 2, 5, 4, 3), one("Café, Inc. ", 2, 5, 4, 10), one("shop", 0, 9, 2342, 19200300, 100, 1, 25),
		one("a@shop.test", 1, 2, 840, 113549, 1, 9, 1), one("#1", 2, 5, 4, 17),
	})
	if err != nil {
		t.Fatal(err)
	}
	ca := testcert.NewAuthority(t, "ca")
	c := ca.Sign(x509.Certificate{
		RawSubject: subject, DNSNames: []string{"a.test", "b.test"}, EmailAddresses: []string{"b@shop.test"},
		URIs: []*url.URL{{Scheme: "spiffe", Host: "shop.test", Path: "/app"}},
	})
	for identity, want := range map[Identity]string{
		{}:                                   `2.5.4.17=\#1,EMAILADDRESS=a@shop.test,DC=shop,O=Caf\C3\A9\, Inc.\ ,CN=app`,
		{From: CommonName}:                   "app",
		{From: SubjectAlternativeName}:       "a.test",
		{SubjectAlternativeName, "dns", 1}:   "b.test",
		{SubjectAlternativeName, "dns", 2}:   "",
		{SubjectAlternativeName, "email", 0}: "b@shop.test",
		{SubjectAlternativeName, "uri", 0}:   "spiffe://shop.test/app",
		{SubjectAlternativeName, "ip", 0}:    "",
	} {
		if got, err := UserOf(c.Certificate, identity); got != want || (err != nil) != (want == "") {
			t.Errorf("%+v: got %q, %v; want %q", identity, got, err, want)
		}
	}
	_, err = UserOf(ca.Issue("").Certificate, Identity{From: CommonName})
	if err == nil || !strings.Contains(err.Error(), "no common name") {
		t.Errorf("a certificate with no common name gave %v", err)
	}
}
