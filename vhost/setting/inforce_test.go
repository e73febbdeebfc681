package setting

import (
	"testing"

	"github.com/leveret/leveret/amqp"
)

// widened makes a constant a value that a table can hold.
func widened(value any) any {
	if n, ok := value.(int); ok {
		return int64(n)
	}
	return value
}

func TestWhichSourceWins(t *testing.T) {
	const reject, drop, dlx = "reject-publish", "drop-head", "reject-publish-dlx"
	type void struct{}
	for _, tc := range []struct {
		rule, key                        string
		kind                             QueueType
		argument, edit, policy, operator any
		want                             Choice
	}{
		{"the lowest limit holds", "max-length", Classic, 5, nil, 3, 4, Choice{3, FromPolicy}},
		{"an operator caps an argument", "max-length", Classic, 5, nil, nil, 4, Choice{4, FromOperatorPolicy}},
		{"an edit may raise a policy's limit", "max-length", Classic, 5, 9, 3, nil, Choice{9, FromEdit}},
		{"an edit may not raise an operator's", "max-length", Classic, 5, 9, nil, 4, Choice{4, FromOperatorPolicy}},
		{"a void edit leaves the policy", "max-length", Classic, 2, void{}, 3, nil, Choice{3, FromPolicy}},
		{"a negative limit is none", "delivery-limit", Quorum, -1, nil, 7, nil, Choice{7, FromPolicy}},
		{"a quorum queue limits deliveries", "delivery-limit", Quorum, nil, nil, nil, nil, Choice{20, FromDefault}},
		{"a classic queue does not", "delivery-limit", Classic, nil, nil, nil, nil, Choice{}},
		{"a classic queue keeps its overflow", "overflow", Classic, reject, nil, drop, dlx, Choice{reject, FromArgument}},
		{"a quorum queue takes the policy's", "overflow", Quorum, reject, nil, drop, nil, Choice{drop, FromPolicy}},
		{"a stream ignores a policy's TTL", "message-ttl", Stream, nil, nil, 100, nil, Choice{}},
		{"a policy federates a queue", ByUpstream, Classic, nil, nil, "far", nil, Choice{"far", FromPolicy}},
		{"it federates no stream", ByUpstream, Stream, nil, nil, "far", nil, Choice{}},
	} {
		table := func(name string, value any) amqp.Table {
			switch value {
			case nil:
				return nil
			case void{}:
				return amqp.Table{{Name: name}}
			}
			return amqp.Table{{Name: name, Value: widened(value)}}
		}
		sources := Sources{
			Arguments: table("x-"+tc.key, tc.argument).With(QueueTypeArgument, string(tc.kind)), Edits: table("x-"+tc.key, tc.edit),
			Policy: table(tc.key, tc.policy), Operator: table(tc.key, tc.operator),
		}
		if got := sources.InForce()[tc.key]; got != (Choice{widened(tc.want.Value), tc.want.Source}) {
			t.Errorf("%s: %s is %v, want %v", tc.rule, tc.key, got, tc.want)
		}
	}
}

func TestTwoMirrorsAreThreeReplicas(t *testing.T) {
	mirrors := func(mode string, params any) amqp.Table {
		return amqp.Table{{Name: "ha-mode", Value: mode}, {Name: "ha-params", Value: widened(params)}}
	}
	size := amqp.Table{{Name: "x-quorum-initial-group-size", Value: int64(2)}}
	for _, tc := range []struct {
		rule    string
		sources Sources
		want    ReplicaCount
	}{
		{"exactly two", Sources{Policy: mirrors("exactly", 2)}, ReplicaCount{3, 2}},
		{"two named nodes", Sources{Policy: mirrors("nodes", []any{"a", "b"})}, ReplicaCount{3, 2}},
		{"an operator's two", Sources{Operator: mirrors("exactly", 2)}, ReplicaCount{3, 2}},
		{"one bore no loss", Sources{Policy: mirrors("exactly", 1)}, ReplicaCount{1, 1}},
		{"more stay as they are", Sources{Policy: mirrors("exactly", 4)}, ReplicaCount{4, 4}},
		{"a group size is meant as it is", Sources{Policy: mirrors("exactly", 2).With("target-group-size", int64(2))}, ReplicaCount{2, 2}},
		{"so is an edit", Sources{Policy: mirrors("exactly", 2), Edits: size}, ReplicaCount{2, 2}},
		{"so is an argument", Sources{Arguments: size}, ReplicaCount{2, 2}},
	} {
		if got := tc.sources.Replicas(tc.sources.InForce()); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", tc.rule, got, tc.want)
		}
	}
}
