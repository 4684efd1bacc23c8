package runner

import (
	"maps"
	"strings"
)

// gpuVariables has, by CDI class, the variable that tells a vendor's libraries which GPUs to use.
var gpuVariables = map[string]string{
	"nvidia.com/gpu": "CUDA_VISIBLE_DEVICES",
	"amd.com/gpu":    "ROCR_VISIBLE_DEVICES",
}

// withVisibleGPUs returns a job's variables, with those that point it at some GPUs. A job outside any sandbox sees all
// of the host's, so only these keep it to its own.
func withVisibleGPUs(env map[string]string, gpus []string) map[string]string {
	visible := map[string]string{}
	for _, gpu := range gpus {
		class, name, _ := strings.Cut(gpu, "=")
		if variable, known := gpuVariables[class]; known {
			visible[variable] = strings.TrimPrefix(visible[variable]+","+name, ",")
		}
	}
	all := map[string]string{}
	maps.Copy(all, env)
	maps.Copy(all, visible)
	return all
}
