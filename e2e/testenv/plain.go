//go:build !(integration || vm || outside)

package testenv

// Integration is whether tests may use root, QEMU, a browser and outside servers.
const Integration = false
