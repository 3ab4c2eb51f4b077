package tlsconfig

import (
	"bytes"
	"crypto"
	"crypto/sha1"
	"crypto/subtle"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"slices"
	"unicode/utf16"

	"golang.org/x/crypto/cryptobyte"
)

// The kinds of entry in a JKS store. Go's library for the format cannot spell a password beyond Latin-1.
const (
	jksPrivateKey         = 1
	jksTrustedCertificate = 2
)

var errNotJKS = errors.New("it is not a valid JKS store")

func (m material) decodeJKS(content []byte) (found credentials, err error) {
	if len(content) < sha1.Size {
		return found, errNotJKS
	}
	body, digest := content[:len(content)-sha1.Size], content[len(content)-sha1.Size:]
	certificates, keys, ok := splitJKS(body)
	if !ok {
		return found, errNotJKS
	}
	// The password only vouches for the file, and Java reads a store without it.
	if m.password != "" && !bytes.Equal(digest, jksDigest(m.password, []byte("Mighty Aphrodite"), body)) {
		return found, m.errStorePassword()
	}
	for _, der := range certificates {
		found.add(der)
	}
	for _, encrypted := range keys {
		if !m.isTrusted() {
			found.addKey(decryptJKSKey(encrypted, m.keyPassword))
		}
	}
	return found, nil
}

// splitJKS reads the layout that OpenJDK's JavaKeyStore writes.
func splitJKS(s cryptobyte.String) (certificates, keys [][]byte, ok bool) {
	const dateBytes = 8
	var version, entries uint32
	var name cryptobyte.String
	ok = s.Skip(len(jksMagic)) && s.ReadUint32(&version) && s.ReadUint32(&entries)
	readTo := func(list *[][]byte) bool {
		var size uint32
		*list = append(*list, nil)
		return s.ReadUint32(&size) && s.ReadBytes(&(*list)[len(*list)-1], int(size))
	}
	for ; ok && entries > 0; entries-- {
		kind, chain := uint32(0), uint32(1)
		ok = s.ReadUint32(&kind) && s.ReadUint16LengthPrefixed(&name) && s.Skip(dateBytes) &&
			(kind == jksTrustedCertificate || kind == jksPrivateKey && readTo(&keys) && s.ReadUint32(&chain))
		for ; ok && chain > 0; chain-- {
			// From version 2 on, a certificate starts with the name of its type.
			ok = (version == 1 || s.ReadUint16LengthPrefixed(&name)) && readTo(&certificates)
		}
	}
	return certificates, keys, ok && s.Empty()
}

// decryptJKSKey undoes OpenJDK's KeyProtector: a salt, the key XORed with a chain of digests, and a checksum.
func decryptJKSKey(der []byte, password string) (crypto.PrivateKey, error) {
	var info struct { // an EncryptedPrivateKeyInfo of PKCS#8
		Algorithm pkix.AlgorithmIdentifier
		Content   []byte
	}
	if _, err := asn1.Unmarshal(der, &info); err != nil || len(info.Content) < 2*sha1.Size {
		return nil, errNotJKS
	}
	end := len(info.Content) - sha1.Size
	pad, plain, checksum := info.Content[:sha1.Size], slices.Clone(info.Content[sha1.Size:end]), info.Content[end:]
	for block := range slices.Chunk(plain, sha1.Size) {
		pad = jksDigest(password, pad)
		subtle.XORBytes(block, block, pad)
	}
	if !bytes.Equal(checksum, jksDigest(password, plain)) {
		return nil, errKeyPassword(errors.New("the password is wrong"))
	}
	return x509.ParsePKCS8PrivateKey(plain)
}

func jksDigest(password string, rest ...[]byte) []byte {
	wide, _ := binary.Append(nil, binary.BigEndian, utf16.Encode([]rune(password))) // it takes any slice of numbers
	sum := sha1.Sum(append(wide, slices.Concat(rest...)...))
	return sum[:]
}
