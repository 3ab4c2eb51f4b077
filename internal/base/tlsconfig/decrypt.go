package tlsconfig

import (
	"bytes"
	"crypto"
	"crypto/aes"
	"crypto/cipher"
	"crypto/des"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"
	"math/big"
	"slices"

	"github.com/youmark/pkcs8"
)

var errUndecryptable = errors.New("the password is wrong")

const (
	oidPBES2      = "1.2.840.113549.1.5.13"
	oidSHA1AndDES = "1.2.840.113549.1.12.1.3" // pbeWithSHAAnd3-KeyTripleDES-CBC, the only cipher for a PEM key in older Java
)

var (
	aesKeyBytes = map[string]int{"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32}
	hmacs       = map[string]func() hash.Hash{
		"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.9": sha256.New, "1.2.840.113549.2.11": sha512.New,
	}
)

// encryptedKey is an EncryptedPrivateKeyInfo of PKCS#8.
type encryptedKey struct {
	Algorithm pkix.AlgorithmIdentifier
	Content   []byte
}

func decryptKey(der []byte, password string) (crypto.PrivateKey, error) {
	info, err := unmarshal[encryptedKey](der)
	if err != nil {
		return nil, err
	}
	plain, err := decrypt(info.Algorithm, info.Content, password)
	if errors.Is(err, errors.ErrUnsupported) && info.Algorithm.Algorithm.String() == oidPBES2 {
		return pkcs8.ParsePKCS8PrivateKey(der, []byte(password)) // it knows more of PBES2, but only for keys
	} else if err != nil {
		return nil, err
	}
	return x509.ParsePKCS8PrivateKey(plain)
}

// decrypt returns one value in DER.
func decrypt(algorithm pkix.AlgorithmIdentifier, encrypted []byte, password string) ([]byte, error) {
	var block cipher.Block
	var iv []byte
	err := fmt.Errorf("the cipher %s: %w", algorithm.Algorithm, errors.ErrUnsupported)
	switch algorithm.Algorithm.String() {
	case oidPBES2:
		block, iv, err = pbes2Cipher(algorithm.Parameters.FullBytes, password)
	case oidSHA1AndDES:
		block, iv, err = tripleDESCipher(algorithm.Parameters.FullBytes, password)
	}
	if err != nil {
		return nil, err
	}
	if len(iv) != block.BlockSize() || len(encrypted)%len(iv) != 0 {
		return nil, errors.New("the encrypted data is cut short")
	}
	plain := make([]byte, len(encrypted))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, encrypted)
	var value asn1.RawValue
	padding, err := asn1.Unmarshal(plain, &value)
	if err != nil || len(padding) == 0 || bytes.Count(padding, []byte{byte(len(padding))}) != len(padding) {
		return nil, errUndecryptable
	}
	return value.FullBytes, nil
}

// pbes2Cipher follows RFC 8018, for PBKDF2 and AES-CBC.
func pbes2Cipher(parameters []byte, password string) (block cipher.Block, iv []byte, err error) {
	p, err := unmarshal[struct {
		KDF struct {
			Type    asn1.ObjectIdentifier
			Options struct {
				Salt       []byte
				Iterations int
				KeyLength  int                      `asn1:"optional"`
				PRF        pkix.AlgorithmIdentifier `asn1:"optional"`
			}
		}
		Cipher pkix.AlgorithmIdentifier
	}](parameters)
	options := p.KDF.Options
	newHash, size := hmacs[options.PRF.Algorithm.String()], aesKeyBytes[p.Cipher.Algorithm.String()]
	if err != nil || newHash == nil || size == 0 {
		return nil, nil, fmt.Errorf("this form of PBES2: %w", errors.ErrUnsupported)
	}
	key, err := pbkdf2.Key(newHash, password, options.Salt, options.Iterations, size)
	if err != nil {
		return nil, nil, err
	}
	block, err = aes.NewCipher(key)
	return block, p.Cipher.Parameters.Bytes, err
}

// tripleDESCipher derives its key and IV as appendix B of RFC 7292 says.
func tripleDESCipher(parameters []byte, password string) (block cipher.Block, iv []byte, err error) {
	const forKey, forIV, size = 1, 2, sha1.BlockSize
	p, err := unmarshal[struct {
		Salt       []byte
		Iterations int
	}](parameters)
	if err != nil {
		return nil, nil, err
	}
	wide := utf16BigEndian(password + "\x00")
	fill := func(b []byte) []byte { return bytes.Repeat(b, size)[:(len(b)+size-1)/size*size] }
	derive := func(purpose byte, want int) (out []byte) {
		input := slices.Concat(fill(p.Salt), fill(wide))
		for len(out) < want {
			sum := sha1.Sum(slices.Concat(fill([]byte{purpose}), input))
			for range p.Iterations - 1 {
				sum = sha1.Sum(sum[:])
			}
			out = append(out, sum[:]...)
			step := new(big.Int).SetBytes(fill(sum[:]))
			step.Add(step, big.NewInt(1))
			for part := range slices.Chunk(input, size) {
				total := new(big.Int).Add(new(big.Int).SetBytes(part), step)
				copy(part, total.FillBytes(make([]byte, size+1))[1:]) // less the carry
			}
		}
		return out[:want]
	}
	block, err = des.NewTripleDESCipher(derive(forKey, 24))
	return block, derive(forIV, des.BlockSize), err
}
