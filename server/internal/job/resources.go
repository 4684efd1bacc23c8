package job

import (
	"fmt"
	"math"
	"strings"

	"github.com/docker/go-units"
)

// Resources is an amount of CPU and memory. As a capacity, a field that is 0 is unlimited.
type Resources struct {
	MilliCPUs int64
	Memory    int64
}

// NewResources rounds cpus to thousandths, so that sums are exact.
func NewResources(cpus float64, memory int64) Resources {
	return Resources{MilliCPUs: int64(math.Round(cpus * 1000)), Memory: memory}
}

// CPUs returns the number of cores.
func (r Resources) CPUs() float64 { return float64(r.MilliCPUs) / 1000 }

// Plus returns the sum.
func (r Resources) Plus(more Resources) Resources {
	return Resources{MilliCPUs: r.MilliCPUs + more.MilliCPUs, Memory: r.Memory + more.Memory}
}

// Times returns the product.
func (r Resources) Times(n int) Resources {
	return Resources{MilliCPUs: r.MilliCPUs * int64(n), Memory: r.Memory * int64(n)}
}

// Holds reports whether an amount is within the capacity r.
func (r Resources) Holds(amount Resources) bool {
	holdsCPUs := r.MilliCPUs == 0 || amount.MilliCPUs <= r.MilliCPUs
	holdsMemory := r.Memory == 0 || amount.Memory <= r.Memory
	return holdsCPUs && holdsMemory
}

// String returns such as "2 CPUs and 1GiB of memory". It is empty for the zero value.
func (r Resources) String() string {
	var parts []string
	switch {
	case r.MilliCPUs == 1000:
		parts = append(parts, "1 CPU")
	case r.MilliCPUs > 0:
		parts = append(parts, fmt.Sprint(r.CPUs(), " CPUs"))
	}
	if r.Memory > 0 {
		parts = append(parts, DescribeBytes(r.Memory)+" of memory")
	}
	return strings.Join(parts, " and ")
}

// Size is all that a job reserves on its host.
type Size struct {
	Resources Resources
	GPUs      int
}

// String returns such as "2 CPUs and 1 GPU".
func (s Size) String() string {
	var parts []string
	if s.Resources != (Resources{}) {
		parts = append(parts, s.Resources.String())
	}
	if s.GPUs > 0 {
		parts = append(parts, DescribeGPUs(s.GPUs))
	}
	return strings.Join(parts, " and ")
}

// DescribeBytes returns a size with its unit, such as "1.5GiB".
func DescribeBytes(bytes int64) string { return units.BytesSize(float64(bytes)) }

// DescribeGPUs returns a count with its unit.
func DescribeGPUs(count int) string {
	if count == 1 {
		return "1 GPU"
	}
	return fmt.Sprint(count, " GPUs")
}
