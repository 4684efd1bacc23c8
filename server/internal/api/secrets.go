package api

import (
	"context"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
	"github.com/jobd/jobd/server/internal/secrets"
)

// secretHandler serves the SecretService.
type secretHandler struct{ vault *secrets.Vault }

func (h *secretHandler) SetSecret(ctx context.Context, request *jobv1.SetSecretRequest) (*jobv1.SetSecretResponse, error) {
	c := callerOf(ctx)
	secret, err := h.vault.Set(c.GetName(), request.GetName(), request.GetValue())
	if err != nil {
		return nil, err
	}
	c.audit("set-secret", "name", secret.GetName())
	return &jobv1.SetSecretResponse{Secret: secret}, nil
}

func (h *secretHandler) ListSecrets(ctx context.Context, request *jobv1.ListSecretsRequest) (*jobv1.ListSecretsResponse, error) {
	owner, err := ownerOfSecrets(ctx, request.GetOwner())
	if err != nil {
		return nil, err
	}
	all, err := h.vault.List(owner)
	return &jobv1.ListSecretsResponse{Secrets: all}, err
}

func (h *secretHandler) RemoveSecret(ctx context.Context, request *jobv1.RemoveSecretRequest) (*jobv1.RemoveSecretResponse, error) {
	owner, err := ownerOfSecrets(ctx, request.GetOwner())
	if err != nil {
		return nil, err
	}
	if err := h.vault.Remove(owner, request.GetName()); err != nil {
		return nil, err
	}
	callerOf(ctx).audit("remove-secret", "name", request.GetName(), "owner", owner)
	return &jobv1.RemoveSecretResponse{}, nil
}

// ownerOfSecrets returns whose secrets a call is about. named need not be a user any more.
func ownerOfSecrets(ctx context.Context, named string) (string, error) {
	c := callerOf(ctx)
	switch {
	case named == "" || named == c.GetName():
		return c.GetName(), nil
	case !c.IsAdmin():
		return "", policy.Denied("only an admin may list or remove another user's secrets")
	}
	return named, nil
}
