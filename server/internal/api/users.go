package api

import (
	"context"
	"encoding/json"
	"errors"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobd/jobd/certs"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/cluster"
	"github.com/jobd/jobd/server/internal/pki"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/schedule"
)

// userHandler serves the UserService.
type userHandler struct {
	schedules *schedule.Schedules
	policy    func() *policy.Policy
	trust     *pki.Trust
	peers     *cluster.Peers
	calls     *calls
}

func (h *userHandler) GetSelf(ctx context.Context, _ *jobv1.GetSelfRequest) (*jobv1.GetSelfResponse, error) {
	return &jobv1.GetSelfResponse{User: callerOf(ctx).User.User}, nil
}

func (h *userHandler) ListUsers(context.Context, *jobv1.ListUsersRequest) (*jobv1.ListUsersResponse, error) {
	users, err := h.policy().List()
	response := &jobv1.ListUsersResponse{}
	for _, user := range users {
		// The built-in admin exists only under jobd's own authority.
		if user.GetSource() != jobv1.User_SOURCE_BUILT_IN || h.trust.TrustsOwn() {
			response.Users = append(response.Users, user.User)
		}
	}
	return response, err
}

func (h *userHandler) SetUser(ctx context.Context, request *jobv1.SetUserRequest) (*jobv1.SetUserResponse, error) {
	p := h.policy()
	user, err := p.Set(request.GetName(), request.GetEntry(), request.GetUnset())
	if err != nil {
		return nil, err
	}
	entry := json.RawMessage(protojson.MarshalOptions{}.Format(user.GetEntry()))
	callerOf(ctx).audit("set-user", "name", user.GetName(), "entry", entry)
	h.calls.recheck()
	return &jobv1.SetUserResponse{User: user.User, Warnings: p.EntryWarnings(user.GetPolicy())}, nil
}

func (h *userHandler) RemoveUser(ctx context.Context, request *jobv1.RemoveUserRequest) (*jobv1.RemoveUserResponse, error) {
	if err := h.policy().Remove(request.GetName()); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("remove-user", "name", request.GetName())
	h.calls.recheck()
	// Or else they would run again for whoever is next given that name.
	if _, err := h.policy().Find(request.GetName()); errors.Is(err, policy.ErrDenied) {
		return &jobv1.RemoveUserResponse{}, h.schedules.PauseAll(request.GetName())
	}
	return &jobv1.RemoveUserResponse{}, nil
}

func (h *userHandler) RenewCertificate(ctx context.Context, request *jobv1.RenewCertificateRequest) (*jobv1.RenewCertificateResponse, error) {
	c := callerOf(ctx)
	if c.local != nil {
		return nil, errorf(connect.CodeFailedPrecondition, "this call is on the socket, with no certificate to renew")
	}
	if !c.peer.Own {
		return nil, errorf(connect.CodeFailedPrecondition, "your certificate is from another authority than jobd's own, so ask whoever issued it")
	}
	old := c.peer.Certificate()
	if text := request.GetCertificate(); text != "" {
		given, err := certs.Parse([]byte(text))
		if err != nil {
			return nil, invalid("the certificate: %v", err)
		}
		old = given[0]
	}
	renewed, err := h.trust.Renew(old, c.GetName())
	if errors.Is(err, pki.ErrNoAuthority) {
		return h.renewOnPeer(ctx, &jobv1.RenewCertificateRequest{Certificate: string(pki.Encode(old))}, err)
	}
	if err != nil {
		return nil, err
	}
	c.audit("renew", "certificate", pki.ID(renewed), "until", renewed.NotAfter)
	return &jobv1.RenewCertificateResponse{
		Certificate: string(pki.Encode(renewed)),
		ExpiresAt:   timestamppb.New(renewed.NotAfter),
	}, nil
}

// renewOnPeer asks each of the other nodes in turn, since only some have the authority's key.
// If none has, it returns this node's own error.
func (h *userHandler) renewOnPeer(ctx context.Context, request *jobv1.RenewCertificateRequest, own error) (*jobv1.RenewCertificateResponse, error) {
	peers, err := h.peers.Ready(ctx)
	if err != nil {
		return nil, err
	}
	for _, peer := range peers {
		response, err := peer.Users().RenewCertificate(ctx, request)
		hasKey := err == nil || connect.CodeOf(err) == connect.CodePermissionDenied
		if hasKey {
			return response, peer.Explain(ctx, err)
		}
	}
	return nil, own
}
