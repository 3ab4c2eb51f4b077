package tlsconfig

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"

	"software.sslmate.com/src/go-pkcs12"

	"topicfs/internal/base/fault"
)

func (m material) decodePKCS12(content []byte) (credentials, error) {
	key, own, others, err := pkcs12.DecodeChain(content, m.password)
	if err == nil {
		return credentials{certificates: append(others, own), keys: []crypto.PrivateKey{key}}, nil
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return credentials{}, m.errStorePassword()
	}
	if certificates, err := pkcs12.DecodeTrustStore(content, m.password); err == nil {
		return credentials{certificates: certificates}, nil
	}
	// The library refuses a whole store that has no MAC, a second key or one odd certificate,
	// all of which Java and OpenSSL take. Those are read entry by entry.
	found, walkErr := m.walkPKCS12(content)
	if walkErr == nil && len(found.keys) == 0 {
		walkErr = found.keyErr
	}
	if errors.Is(walkErr, errUndecryptable) {
		return found, m.errStorePassword()
	} else if walkErr != nil {
		return found, fault.Invalid.Errorf("it cannot be read as PEM, JKS or PKCS#12: %v", err).
			Remedy("if it is PKCS#12, convert it: openssl pkcs12 -legacy -in %[1]s -out %[1]s.pem", m.value)
	}
	return found, nil
}

// The parts of RFC 7292 that lead to certificates and keys.
const (
	oidEncryptedData  = "1.2.840.113549.1.7.6"
	oidKeyBag         = "1.2.840.113549.1.12.10.1.1"
	oidShroudedKeyBag = "1.2.840.113549.1.12.10.1.2"
	oidCertBag        = "1.2.840.113549.1.12.10.1.3"
)

type (
	// tagged is the shape that a ContentInfo, a SafeBag and a CertBag have in common.
	tagged struct {
		Type    asn1.ObjectIdentifier
		Content asn1.RawValue `asn1:"tag:0,explicit"`
	}
	pfx struct {
		Version  int
		AuthSafe tagged
		MAC      struct {
			Digest struct{ Algorithm pkix.AlgorithmIdentifier }
		} `asn1:"optional"`
	}
	encryptedData struct {
		Version int
		Info    struct {
			Type      asn1.ObjectIdentifier
			Algorithm pkix.AlgorithmIdentifier
			Content   []byte `asn1:"tag:0"`
		}
	}
)

func unmarshal[T any](der []byte) (value T, err error) {
	_, err = asn1.Unmarshal(der, &value)
	return value, err
}

// checkedMACs are SHA-1, SHA-256, SHA-512 and PBMAC1, which the library has checked by the time of the walk.
var checkedMACs = map[string]bool{
	"": true, "1.3.14.3.2.26": true, "2.16.840.1.101.3.4.2.1": true, "2.16.840.1.101.3.4.2.3": true, "1.2.840.113549.1.5.14": true,
}

func (m material) walkPKCS12(content []byte) (found credentials, err error) {
	store, err := unmarshal[pfx](content)
	if err != nil {
		return found, err
	}
	if !checkedMACs[store.MAC.Digest.Algorithm.Algorithm.String()] {
		return found, errors.New("its MAC cannot be checked")
	}
	safes, err := m.entries(store.AuthSafe)
	if err != nil {
		return found, err
	}
	for _, safe := range safes {
		bags, err := m.entries(safe)
		if err != nil {
			return found, err
		}
		for _, bag := range bags {
			if err := m.addBag(&found, bag); err != nil {
				return found, err
			}
		}
	}
	return found, nil
}

// entries returns the list that a ContentInfo holds, plainly or encrypted.
func (m material) entries(info tagged) ([]tagged, error) {
	if info.Type.String() != oidEncryptedData {
		plain, err := unmarshal[[]byte](info.Content.Bytes)
		if err != nil {
			return nil, err
		}
		return unmarshal[[]tagged](plain)
	}
	encrypted, err := unmarshal[encryptedData](info.Content.Bytes)
	if err != nil {
		return nil, err
	}
	plain, err := decrypt(encrypted.Info.Algorithm, encrypted.Info.Content, m.password)
	if err != nil {
		return nil, err
	}
	return unmarshal[[]tagged](plain)
}

func (m material) addBag(found *credentials, bag tagged) error {
	switch kind := bag.Type.String(); {
	case kind == oidCertBag:
		inner, err := unmarshal[tagged](bag.Content.Bytes)
		if err != nil {
			return err
		}
		der, err := unmarshal[[]byte](inner.Content.Bytes)
		found.add(der)
		return err
	case m.isTrusted():
	case kind == oidKeyBag:
		found.addKey(x509.ParsePKCS8PrivateKey(bag.Content.Bytes))
	case kind == oidShroudedKeyBag:
		key, err := decryptKey(bag.Content.Bytes, m.keyPassword)
		if err != nil {
			key, err = decryptKey(bag.Content.Bytes, m.password)
		}
		found.addKey(key, err)
	}
	return nil
}
