// Package image fetches container images, and keeps them unpacked as a [worker.Image] wants them.
//
// A [Store] owns a directory:
//
//	version          the format, 1
//	layers/KEY/fs    a layer in overlayfs form; it is moved here once it is verified and synced
//	layers/KEY/size  the bytes that it is counted as
//	names/HASH       what a reference stood for, in a record of version 2; its modification time is its last use
//	pins/HASH        an image that is kept for a holder; the file has its own version, 1
//	tmp/             layers on their way in or out
//
// A layer's KEY is a hash of that version, of its registry, and of its own digests and those of all beneath it.
// What lies beneath decides how it unpacks, and a layer that an image repeats gets a directory for
// each place, as overlayfs requires. The registry is in it so that a server of a user's own cannot
// get at another's private layer by naming its digest. For the same reason a [Reference.Public] has keys and names of its own.
//
// References, registries and images are all taken to be hostile. Unpacking needs root.
// Everything here is safe for concurrent use.
package image
