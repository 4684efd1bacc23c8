package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoregistry"

	jobv1 "github.com/jobd/jobd/gen/job/v1"
	"github.com/jobd/jobd/server/internal/policy"
)

// The registry has every service that is linked in: ours, health, reflection, and those that only plugins serve.
func TestEveryRPCAndRouteHasARule(t *testing.T) {
	served := slices.Collect(maps.Keys(new(handlers).routes()))
	for file := range protoregistry.GlobalFiles.RangeFiles {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			if name := string(service.FullName()); !strings.HasPrefix(name, "job.") && !strings.HasPrefix(name, "connectext.") {
				continue
			}
			for j := range service.Methods().Len() {
				served = append(served, fmt.Sprintf("/%s/%s", strings.TrimPrefix(string(service.FullName()), "connectext."), service.Methods().Get(j).Name()))
			}
		}
	}
	served = append(served, "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") // it shares v1's descriptor
	for _, pattern := range served {
		if rule := rules[pattern]; (rule.needs == "") != rule.anyUser {
			t.Errorf("%s has no rule", pattern)
		}
	}
	for pattern := range rules {
		if !slices.Contains(served, pattern) {
			t.Errorf("the rule for %s guards nothing", pattern)
		}
	}
}

func TestAnEmptyRuleDenies(t *testing.T) {
	if (rule{}).check(policy.User{User: &jobv1.User{Permissions: []string{string(policy.Start)}}}) == nil {
		t.Error("it let a user in")
	}
}
