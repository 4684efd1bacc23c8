package api

import (
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"
	connectcors "connectrpc.com/cors"
	"github.com/rs/cors"
)

// checkOrigin refuses other sites' pages. A browser sends its certificate on their behalf too, so
// any page could otherwise act as its visitor.
func (s *service) checkOrigin(next http.Handler) http.Handler {
	allowed := func(origin string) bool { return slices.Contains(s.Policy().Config.AllowOrigin, origin) }
	shared := cors.New(cors.Options{
		AllowOriginFunc: allowed, AllowCredentials: true, MaxAge: 600,
		AllowedMethods: append(connectcors.AllowedMethods(), http.MethodPut, http.MethodDelete), AllowedHeaders: append(connectcors.AllowedHeaders(), "Range"),
		ExposedHeaders: append(connectcors.ExposedHeaders(), "Jobd-Attempt", "Jobd-Offset", "Jobd-Size", "Jobd-Missed-Bytes"),
	}).Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// An image, a script or a link has no Origin, but does say whether it is another site's.
		origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
		switch {
		case allowed(origin):
			shared.ServeHTTP(w, r)
		case (origin == "" || strings.EqualFold(origin, "https://"+r.Host)) && (site == "" || site == "same-origin" || site == "none"):
			next.ServeHTTP(w, r)
		case origin == "" && opensDashboard(r): // a shared link: the other site cannot read the page, and no URL makes it act
			next.ServeHTTP(w, r)
		default:
			s.refuse(w, r, errorf(connect.CodePermissionDenied, "this request is from another site's page (origin %.100q), which the server's --allow-origin does not list", origin))
		}
	})
}
