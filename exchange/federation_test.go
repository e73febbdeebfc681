package exchange

import "testing"

func TestFederationKeepsBackWhatHasTravelled(t *testing.T) {
	from := func(cluster, vhost string) any { return fields("cluster-name", cluster, "vhost", vhost) }
	table := newTable(t, FederationType, MaxHopsArgument, int64(3), DownstreamNameArgument, "paris", DownstreamVHostArgument, "shop")
	bind(t, table, "q", "")
	for _, tc := range []struct {
		rule  string
		trail any
		want  string
	}{
		{"a hop is left", []any{from("oslo", "shop"), from("rome", "shop")}, "q"},
		{"no hop is left", []any{from("oslo", "shop"), from("rome", "shop"), from("bern", "shop")}, ""},
		{"it has been there", []any{from("oslo", "shop"), from("paris", "shop")}, ""},
		{"another vhost is another place", []any{from("paris", "bank")}, "q"},
		{"what is no table counts as a hop", []any{"a", int32(1), nil}, ""},
		{"what is no array is no trail", "paris", "q"},
	} {
		if got := route(table, withHeaders(ReceivedFromHeader, tc.trail)); got != tc.want {
			t.Errorf("%s: routed to %q, want %q", tc.rule, got, tc.want)
		}
	}
	if got := route(table, withKeys("k")); got != "q" || table.KeysDecide() {
		t.Errorf("a message with no properties went to %q; keys decide: %t", got, table.KeysDecide())
	}
}

func TestFederationNeedsItsHops(t *testing.T) {
	_, err := New[string](FederationType, nil)
	wantRefusal(t, err, "Argument x-max-hops missing")
	_, err = New[string](FederationType, fields(MaxHopsArgument, "1"))
	wantRefusal(t, err, "Argument x-max-hops must be of type long")
}
