package sandbox

import "math/rand/v2"

// Noise returns bytes that do not compress, and are the same in every run.
func Noise(size int) []byte {
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise) // it never fails
	return noise
}
