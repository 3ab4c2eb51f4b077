package harness

// MakeCertificates has OpenSSL make the authority ca, and sign one certificate for a server on loopback or at 10.0.2.1, named
// server, and one for each of the subjects, under its name. Each is the two files NAME.crt and NAME.key in the box.
func (b *Box) MakeCertificates(subjects map[string]string) {
	b.t.Helper()
	Need(b.t, "openssl")
	var args []string
	for name, subject := range subjects {
		args = append(args, name, subject)
	}
	b.Sh(`
		new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj "$2" -keyout $1.key -out $1.crt "${@:3}"; }
		new ca /CN=ca
		leaf=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
		new server /CN=server "${leaf[@]}" -addext subjectAltName=IP:127.0.0.1,IP:10.0.2.1
		while (($#)); do new "$1" "$2" "${leaf[@]}"; shift 2; done`, args...)
}
