package provider

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	providerv1 "github.com/jobd/jobd/gen/provider/v1"
)

const (
	pluginName = "group"
	maxID      = 256
	maxText    = 4096 // of an error or a message
)

var handshake = plugin.HandshakeConfig{ProtocolVersion: 1, MagicCookieKey: "JOBD_PLUGIN", MagicCookieValue: "provider"}

// binding ties the service to go-plugin.
type binding struct {
	plugin.NetRPCUnsupportedPlugin
	server *server
}

func (b *binding) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	providerv1.RegisterInstanceGroupServiceServer(s, b.server)
	return nil
}

func (*binding) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

// valid makes a text fit a protobuf string.
func valid(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func brief(s string) string {
	if len(s) > maxText {
		s = s[:maxText] + "…"
	}
	return valid(s)
}

func convert[To, From string | []byte](from []From) (to []To) {
	for _, item := range from {
		to = append(to, To(item))
	}
	return to
}

func encodeError(err error) *string {
	if err == nil {
		return nil
	}
	return new(brief(err.Error()))
}

func decodeError(text *string) error {
	if text == nil {
		return nil
	}
	return errors.New(*text)
}

func encodeGroup(g Group) *providerv1.UpdateResponse {
	r := &providerv1.UpdateResponse{Pending: int64(g.Pending)}
	for _, i := range g.Instances {
		r.Instances = append(r.Instances, &providerv1.Instance{
			Id:      []byte(i.ID),
			State:   providerv1.State(i.State),
			Message: brief(i.Message),
		})
	}
	return r
}

// decodeGroup refuses a list that jobd would miscount.
func decodeGroup(r *providerv1.UpdateResponse) (Group, error) {
	if r.Pending < 0 {
		return Group{}, fmt.Errorf("the plugin counts %d pending instances", r.Pending)
	}
	g := Group{Pending: int(r.Pending)}
	seen := map[string]bool{}
	for _, i := range r.Instances {
		id := string(i.Id)
		state := State(i.State)
		switch {
		case id == "" || len(id) > maxID:
			return Group{}, fmt.Errorf("the plugin lists an id of %d bytes; it must have 1 to %d", len(id), maxID)
		case seen[id]:
			return Group{}, fmt.Errorf("the plugin lists %q twice", id)
		case state < Creating || state > Failed:
			return Group{}, fmt.Errorf("the plugin lists %q in the unknown state %d", id, i.State)
		}
		seen[id] = true
		g.Instances = append(g.Instances, Instance{ID: id, State: state, Message: i.Message})
	}
	return g, nil
}

func encodeConnectInfo(c ConnectInfo) *providerv1.ConnectInfoResponse {
	r := &providerv1.ConnectInfoResponse{
		Os:       valid(c.OS),
		Arch:     valid(c.Arch),
		Protocol: valid(c.Protocol),
		Address:  valid(c.Address),
		User:     valid(c.User),
		Password: []byte(c.Password),
		Key:      []byte(c.Key),
		Ca:       valid(c.CA),
	}
	for _, key := range c.HostKeys {
		r.HostKeys = append(r.HostKeys, valid(key))
	}
	return r
}

func decodeConnectInfo(r *providerv1.ConnectInfoResponse) ConnectInfo {
	return ConnectInfo{
		OS:       r.Os,
		Arch:     r.Arch,
		Protocol: r.Protocol,
		Address:  r.Address,
		User:     r.User,
		Password: Secret(r.Password),
		Key:      Secret(r.Key),
		HostKeys: r.HostKeys,
		CA:       r.Ca,
	}
}
