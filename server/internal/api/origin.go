package api

import (
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"
	connectcors "connectrpc.com/cors"
	"github.com/rs/cors"

	"github.com/jobd/jobd/server/internal/policy"
)

// checkOrigin refuses the requests of other sites' pages. A browser sends its certificate on their behalf too, so any
// page could otherwise act as its visitor.
func checkOrigin(current func() *policy.Policy, next http.Handler) http.Handler {
	isAllowed := func(origin string) bool { return slices.Contains(current().Config.AllowOrigin, origin) }
	withCORS := cors.New(cors.Options{
		AllowOriginFunc:  isAllowed,
		AllowCredentials: true,
		MaxAge:           600,
		AllowedMethods:   append(connectcors.AllowedMethods(), http.MethodPut, http.MethodDelete),
		AllowedHeaders:   append(connectcors.AllowedHeaders(), "Range"),
		ExposedHeaders:   append(connectcors.ExposedHeaders(), "Jobd-Attempt", "Jobd-Offset", "Jobd-Size", "Jobd-Missed-Bytes"),
	}).Handler(next)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		switch {
		case isAllowed(origin):
			withCORS.ServeHTTP(w, r)
		case isFromOwnSite(r):
			next.ServeHTTP(w, r)
		case origin == "" && opensDashboard(r):
			// This is a link from another site. That site cannot read the page, and no URL makes the page act.
			next.ServeHTTP(w, r)
		default:
			refuse(w, r, errorf(connect.CodePermissionDenied,
				"this request is from another site's page (origin %.100q), which the server's --allow-origin does not list", origin))
		}
	})
}

// isFromOwnSite is also true for a client that is no browser. A request for an image, a script or a link has no Origin,
// but does say whether it is another site's.
func isFromOwnSite(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	site := r.Header.Get("Sec-Fetch-Site")
	ownOrigin := origin == "" || strings.EqualFold(origin, "https://"+r.Host)
	return ownOrigin && (site == "" || site == "same-origin" || site == "none")
}
