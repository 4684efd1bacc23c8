package api

import (
	"context"
	"errors"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/jobd/jobd/certs"
	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/pki"
)

func (s *service) RenewCertificate(ctx context.Context, request *jobv1.RenewCertificateRequest) (*jobv1.RenewCertificateResponse, error) {
	caller := callerOf(ctx)
	if !caller.peer.Own {
		return nil, errorf(connect.CodeFailedPrecondition, "your certificate is from another authority than jobd's own, so ask whoever issued it")
	}
	old := caller.peer.Certificate()
	if text := request.GetCertificate(); text != "" {
		given, err := certs.Parse([]byte(text))
		if err != nil {
			return nil, invalid("the certificate: %v", err)
		}
		old = given[0]
	}
	renewed, err := s.Trust.Renew(old, caller.GetName())
	if errors.Is(err, pki.ErrNoAuthority) && s.Scheduler.Peers != nil && !caller.peer.Node {
		return s.renewElsewhere(ctx, &jobv1.RenewCertificateRequest{Certificate: string(pki.Encode(old))})
	}
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "renew", "certificate", pki.ID(renewed), "until", renewed.NotAfter)
	return &jobv1.RenewCertificateResponse{Certificate: string(pki.Encode(renewed)), ExpiresAt: timestamppb.New(renewed.NotAfter)}, nil
}

// renewElsewhere asks each of the other nodes in turn, since only some have the authority's key.
func (s *service) renewElsewhere(ctx context.Context, request *jobv1.RenewCertificateRequest) (*jobv1.RenewCertificateResponse, error) {
	nodes, err := s.Scheduler.Queue.Nodes()
	if err != nil {
		return nil, err
	}
	for _, node := range nodes {
		peer, err := s.Scheduler.Peers.Find(ctx, node.GetName())
		if err != nil || !peer.Ready || node.GetName() == s.Scheduler.Queue.Node {
			continue
		}
		response, err := peer.Users().RenewCertificate(ctx, request)
		isVerdict := connect.CodeOf(err) == connect.CodePermissionDenied
		if err == nil || isVerdict {
			return response, peer.Explain(ctx, err)
		}
	}
	return nil, pki.ErrNoAuthority
}
