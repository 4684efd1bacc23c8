package api

import (
	"context"
	"encoding/json"

	"google.golang.org/protobuf/encoding/protojson"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
)

func (s *service) GetSelf(ctx context.Context, _ *jobv1.GetSelfRequest) (*jobv1.GetSelfResponse, error) {
	return &jobv1.GetSelfResponse{User: callerOf(ctx).User.User}, nil
}

func (s *service) ListUsers(_ context.Context, _ *jobv1.ListUsersRequest) (*jobv1.ListUsersResponse, error) {
	users, err := s.Policy().List()
	response := &jobv1.ListUsersResponse{}
	for _, user := range users {
		if user.GetSource() != jobv1.User_SOURCE_BUILT_IN || s.Trust.TrustsOwn() {
			response.Users = append(response.Users, user.User)
		}
	}
	return response, err
}

func (s *service) SetUser(ctx context.Context, request *jobv1.SetUserRequest) (*jobv1.SetUserResponse, error) {
	p := s.Policy()
	user, err := p.Set(request.GetName(), request.GetEntry(), request.GetUnset())
	if err != nil {
		return nil, err
	}
	s.audit(ctx, "set-user", "name", user.GetName(), "entry", json.RawMessage(protojson.MarshalOptions{}.Format(user.GetEntry())))
	s.recheck()
	return &jobv1.SetUserResponse{User: user.User, Warnings: p.Doubts(user.GetPolicy())}, nil
}

func (s *service) RemoveUser(ctx context.Context, request *jobv1.RemoveUserRequest) (*jobv1.RemoveUserResponse, error) {
	if err := s.Policy().Remove(request.GetName()); err != nil {
		return nil, err
	}
	s.audit(ctx, "remove-user", "name", request.GetName())
	s.recheck()
	return &jobv1.RemoveUserResponse{}, nil
}
