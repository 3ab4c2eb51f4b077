package tlsconfig

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"

	"topicfs/internal/base/fault"
	"topicfs/internal/base/settings"
)

const (
	jksMagic   = "\xfe\xed\xfe\xed"
	jceksMagic = "\xce\xce\xce\xce"
	pemStart   = "-----BEGIN "
)

// material is a setting that names a file of certificates or keys, or holds them as PEM.
type material struct {
	setting, value        string
	password, keyPassword string
}

func takeMaterial(k settings.Keys, password, keyPassword string, names ...string) (found []material) {
	for _, name := range names {
		// To librdkafka, the location "probe" means the system's authorities.
		if value := k.Take(name); value != "" && value != "probe" {
			found = append(found, material{setting: name, value: value, password: password, keyPassword: keyPassword})
		}
	}
	return found
}

type credentials struct {
	certificates []*x509.Certificate
	unreadable   []error // one for each certificate that is left out
	keys         []crypto.PrivateKey
	keyErr       error // of the first key that is left out
}

func (m material) isFile() bool {
	return strings.HasSuffix(m.setting, ".location") && !strings.Contains(m.value, pemStart)
}

// String never shows inline material.
func (m material) String() string {
	if m.isFile() {
		return m.setting + "=" + m.value
	}
	return m.setting
}

func (m material) read() (credentials, error) {
	found, err := m.decode()
	if err == nil && len(found.keys) == 0 {
		err = found.keyErr
	}
	if err != nil {
		return found, fault.Invalid.Errorf("%s: %w", m, err)
	}
	return found, nil
}

func (m material) decode() (credentials, error) {
	if !m.isFile() {
		return m.decodePEM([]byte(m.value))
	}
	content, err := readFileOrFolder(m.value)
	switch {
	case err != nil:
		return credentials{}, err
	case bytes.HasPrefix(content, []byte(jksMagic)):
		return m.decodeJKS(content)
	case bytes.HasPrefix(content, []byte(jceksMagic)):
		return credentials{}, fault.Invalid.Errorf("a JCEKS store cannot be read").Remedy(
			"convert it: keytool -importkeystore -srckeystore %[1]s -srcstoretype JCEKS -destkeystore %[1]s.p12 -deststoretype PKCS12", m.value)
	case bytes.Contains(content, []byte(pemStart)):
		return m.decodePEM(content)
	}
	if certificates, err := x509.ParseCertificates(content); err == nil {
		return credentials{certificates: certificates}, nil
	}
	return m.decodePKCS12(content)
}

// decodePKCS12 reads a key store, which holds one key and its certificates, or a trust store as Java marks it.
func (m material) decodePKCS12(content []byte) (credentials, error) {
	key, own, others, err := pkcs12.DecodeChain(content, m.password)
	if err == nil {
		return credentials{certificates: append(others, own), keys: []crypto.PrivateKey{key}}, nil
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return credentials{}, m.errStorePassword()
	}
	certificates, trustErr := pkcs12.DecodeTrustStore(content, m.password)
	if trustErr == nil {
		return credentials{certificates: certificates}, nil
	}
	if m.isTrusted() {
		err = trustErr
	}
	return credentials{}, fault.Invalid.Errorf("it cannot be read as PEM, JKS or PKCS#12: %v", err).
		Remedy("if it is PKCS#12, convert it: openssl pkcs12 -legacy -in %[1]s -out %[1]s.pem", m.value)
}

// readFileOrFolder joins the files of a folder, which librdkafka takes for its authorities.
func readFileOrFolder(path string) ([]byte, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return os.ReadFile(path)
	}
	entries, err := os.ReadDir(path)
	var joined []byte
	for _, entry := range entries {
		if content, err := os.ReadFile(filepath.Join(path, entry.Name())); err == nil {
			joined = append(append(joined, content...), '\n')
		}
	}
	return joined, err
}

var flattenedPEM = regexp.MustCompile(`(-----BEGIN [A-Z0-9 ]+-----)([A-Za-z0-9+/=\s]+)(-----END [A-Z0-9 ]+-----)`)

func (m material) decodePEM(text []byte) (found credentials, err error) {
	// In a properties file a block loses its line breaks, and on a command line they stay escaped.
	text = bytes.ReplaceAll(text, []byte(`\n`), []byte("\n"))
	text = flattenedPEM.ReplaceAll(text, []byte("\n$1\n$2\n$3\n"))
	block, rest := pem.Decode(text)
	if block == nil {
		return found, errors.New("it is not valid PEM")
	}
	for ; block != nil; block, rest = pem.Decode(rest) {
		switch {
		case block.Type == "CERTIFICATE":
			found.add(block.Bytes)
		case strings.HasSuffix(block.Type, "PRIVATE KEY") && !m.isTrusted():
			found.addKey(m.decodeKey(block))
		}
	}
	return found, nil
}

// isTrusted says that only the certificates are wanted, so that a key needs no password.
func (m material) isTrusted() bool {
	return strings.HasPrefix(m.setting, "ssl.ca.") || strings.HasPrefix(m.setting, "ssl.truststore.")
}

func (c *credentials) add(der []byte) {
	if certificate, err := x509.ParseCertificate(der); err != nil {
		c.unreadable = append(c.unreadable, err)
	} else {
		c.certificates = append(c.certificates, certificate)
	}
}

// addKey passes over a key that cannot be read, since another in the store may be the one that is meant.
func (c *credentials) addKey(key crypto.PrivateKey, err error) {
	c.keyErr = cmp.Or(c.keyErr, err)
	if err == nil {
		c.keys = append(c.keys, key)
	}
}

func errKeyPassword(cause error) error {
	return fault.Invalid.Errorf("the private key cannot be decrypted: %v", cause).Remedy("check ssl.key.password")
}

func (m material) decodeKey(block *pem.Block) (key crypto.PrivateKey, err error) {
	der := block.Bytes
	legacy := strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED")
	switch modern := block.Type == "ENCRYPTED PRIVATE KEY"; {
	case (modern || legacy) && m.keyPassword == "":
		return nil, errKeyPassword(errors.New("no password is given"))
	case modern:
		if key, err = decryptKey(der, m.keyPassword); err != nil {
			return nil, fault.Invalid.Errorf("the private key cannot be decrypted: %v", err).
				Remedy("check ssl.key.password; convert a key with an old cipher: openssl pkcs8 -topk8 -v2 aes-256-cbc -in OLD -out NEW")
		}
		return key, nil
	case legacy:
		//nolint:staticcheck // the scheme is weak, but OpenSSL wrote such keys for decades
		if der, err = x509.DecryptPEMBlock(block, []byte(m.keyPassword)); err != nil {
			return nil, errKeyPassword(err)
		}
	}
	switch block.Type {
	case "RSA PRIVATE KEY":
		return x509.ParsePKCS1PrivateKey(der)
	case "EC PRIVATE KEY":
		return x509.ParseECPrivateKey(der)
	}
	return x509.ParsePKCS8PrivateKey(der)
}

// decryptKey recovers because the library panics if the IV or the data does not fit the cipher's blocks.
func decryptKey(der []byte, password string) (key crypto.PrivateKey, err error) {
	defer func() {
		if recover() != nil {
			err = errors.New("it is malformed")
		}
	}()
	return pkcs8.ParsePKCS8PrivateKey(der, []byte(password))
}

func (m material) errStorePassword() error {
	setting := "ssl.keystore.password"
	if m.isTrusted() {
		setting = "ssl.truststore.password"
	}
	return fault.Invalid.Errorf("the store's password is wrong or missing").Remedy("check %s", setting)
}
