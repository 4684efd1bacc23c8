package api

import (
	"github.com/jobd/jobd/gen/job/v1/jobv1connect"
	"github.com/jobd/jobd/server/internal/secrets"
)

// secretHandler serves the SecretService.
type secretHandler struct {
	jobv1connect.UnimplementedSecretServiceHandler
	vault *secrets.Vault
}
