#include "go_asm.h"
#include "textflag.h"

// BROADCAST fills a vector register with one byte.
#define BROADCAST(char, xmm, ymm) \
	MOVL         $char, AX; \
	VMOVD        AX, xmm;   \
	VPBROADCASTB xmm, ymm

// MATCH sets a bit of mask for each of the 64 bytes in Y0 and Y1 that equals those in want. It overwrites DX.
#define MATCH(want, mask) \
	VPCMPEQB  Y0, want, Y2; \
	VPCMPEQB  Y1, want, Y3; \
	VPMOVMSKB Y2, mask;     \
	VPMOVMSKB Y3, DX;       \
	SHLQ      $32, DX;      \
	ORQ       DX, mask

// VARINT turns a number below twoBytes into its varint, and puts the varint's size in size. It overwrites DX.
// Adding the high bits to themselves moves them up by one, which leaves room for the bit that says "more".
#define VARINT(number, size) \
	ADDQ    number, number;        \
	MOVL    $1, size;              \
	MOVQ    number, DX;            \
	ANDQ    $-128, DX;             \
	LEAQ    128(number)(DX*1), DX; \
	CMOVQNE DX, number;            \
	CMOVQNE R15, size

// func findLinesAVX2(text []byte, lines []Line) (found, next int)
//
//	SI   text                            DI   the next Line to fill
//	R8   the last place to load from     R9   the end of lines
//	R10  where this line starts          R11  where the 64 bytes in hand start
//	R12  its first TAB                   R13  how many lines are found
TEXT ·findLinesAVX2(SB), NOSPLIT, $0-64
	MOVQ text_base+0(FP), SI
	MOVQ text_len+8(FP), R8
	SUBQ $const_vectorBytes, R8
	MOVQ lines_base+24(FP), DI
	MOVQ lines_len+32(FP), R9
	IMULQ $Line__size, R9
	ADDQ DI, R9
	XORL R10, R10
	XORL R13, R13
	BROADCAST('\n', X14, Y14)
	BROADCAST('\t', X13, Y13)

line:
	CMPQ DI, R9
	JAE  done
	MOVQ R10, R11

seekTab:
	// A newline counts as a TAB here, so that a line without one gets its end for both.
	CMPQ    R11, R8
	JGT     done
	VMOVDQU (SI)(R11*1), Y0
	VMOVDQU 32(SI)(R11*1), Y1
	MATCH(Y14, AX)
	MATCH(Y13, BX)
	ORQ     AX, BX
	JNZ     tab
	ADDQ    $const_vectorBytes, R11
	JMP     seekTab

tab:
	TZCNTQ BX, R12
	ADDQ  R11, R12
	TESTQ AX, AX
	JNZ   newline

seekNewline:
	ADDQ    $const_vectorBytes, R11
	CMPQ    R11, R8
	JGT     done
	VMOVDQU (SI)(R11*1), Y0
	VMOVDQU 32(SI)(R11*1), Y1
	MATCH(Y14, AX)
	JZ      seekNewline

newline:
	TZCNTQ AX, AX
	ADDQ   AX, R11
	MOVQ   R10, Line_Start(DI)
	MOVQ   R12, Line_Tab(DI)
	MOVQ   R11, Line_End(DI)
	ADDQ   $Line__size, DI
	LEAQ   1(R11), R10
	INCQ   R13
	JMP    line

done:
	VZEROUPPER
	MOVQ R13, found+48(FP)
	MOVQ R10, next+56(FP)
	RET

// func layOutLinesAVX2(data, text []byte, delta, maxLength int) (written, used, nextDelta int)
//
//	SI   where this line starts          DI   where its record goes
//	R8   the last place to load from     R9   the last place where a line's bytes could end
//	R10  the offset delta                CX   the line's length
//	R15  2, for VARINT
TEXT ·layOutLinesAVX2(SB), NOSPLIT, $0-88
	MOVQ data_base+0(FP), DI
	MOVQ data_len+8(FP), R9
	LEAQ -const_lineFraming(DI)(R9*1), R9
	MOVQ text_base+24(FP), SI
	MOVQ text_len+32(FP), R8
	LEAQ -const_vectorBytes(SI)(R8*1), R8
	MOVQ delta+48(FP), R10
	MOVL $2, R15
	BROADCAST('\n', X14, Y14)

line:
	CMPQ R10, $const_twoBytes
	JGE  done
	MOVQ SI, CX

seek:
	CMPQ    CX, R8
	JGT     done
	VMOVDQU (CX), Y0
	VMOVDQU 32(CX), Y1
	ADDQ    $const_vectorBytes, CX
	MATCH(Y14, AX)
	JZ      seek
	TZCNTQ  AX, AX
	LEAQ    -const_vectorBytes(CX)(AX*1), CX
	SUBQ    SI, CX

	CMPQ CX, maxLength+56(FP)
	JGT  done
	LEAQ (DI)(CX*1), AX
	CMPQ AX, R9
	JGT  done

	// The record's length, in AX, counts a byte each for attributes, timestamp delta, null key and header count.
	MOVQ R10, R11
	VARINT(R11, R12)
	MOVQ CX, R13
	VARINT(R13, R14)
	LEAQ 4(CX)(R12*1), AX
	ADDQ R14, AX
	VARINT(AX, BX)

	// Each store may be wider than its field, since the next one overwrites the rest.
	MOVL AX, (DI)                 // the length, and zeros for the attributes and the timestamp delta
	LEAQ 2(DI)(BX*1), DI
	MOVW R11, (DI)                // the offset delta
	MOVB $const_nullLength, (DI)(R12*1)
	MOVW R13, 1(DI)(R12*1)        // the value's length
	ADDQ R12, DI
	LEAQ 1(DI)(R14*1), DI

	// This loads only what seek has loaded, so it stays within the text.
	XORL AX, AX

copy:
	VMOVDQU (SI)(AX*1), Y0
	VMOVDQU 32(SI)(AX*1), Y1
	VMOVDQU Y0, (DI)(AX*1)
	VMOVDQU Y1, 32(DI)(AX*1)
	ADDQ    $const_vectorBytes, AX
	CMPQ    AX, CX
	JLT     copy

	MOVB $0, (DI)(CX*1) // no headers
	LEAQ 1(DI)(CX*1), DI
	LEAQ 1(SI)(CX*1), SI
	INCQ R10
	JMP  line

done:
	VZEROUPPER
	SUBQ data_base+0(FP), DI
	SUBQ text_base+24(FP), SI
	MOVQ DI, written+64(FP)
	MOVQ SI, used+72(FP)
	MOVQ R10, nextDelta+80(FP)
	RET

// FIELD writes a length and then so many bytes from a place in the text, and moves DI past them. It overwrites AX, DX, R12 and from.
#define FIELD(from, length, loop) \
	MOVQ    length, AX;        \
	VARINT(AX, R12);           \
	MOVW    AX, (DI);          \
	ADDQ    R12, DI;           \
	ADDQ    SI, from;          \
	XORL    AX, AX;            \
loop:                              \
	VMOVDQU (from)(AX*1), Y0;  \
	VMOVDQU 32(from)(AX*1), Y1; \
	VMOVDQU Y0, (DI)(AX*1);    \
	VMOVDQU Y1, 32(DI)(AX*1);  \
	ADDQ    $const_vectorBytes, AX; \
	CMPQ    AX, length;        \
	JLT     loop;              \
	ADDQ    length, DI

// Where some fields of a Builder lie.
#define DATA (Builder_set+Set_Data)
#define DATA_LEN (DATA+8)
#define DATA_CAP (DATA+16)
#define OPEN(field) (Builder_open+field)

// func layOutPairsAVX2(text []byte, pairs []Pair, timestamp int64) (added int)
//
//	SI   text                            DI   where the record's next byte goes
//	R8   the pair                        R9   how many are added
//	BX   its builder                     R11  its offset delta
//	R13  its key's length                R14  its value's length
//	R15  2, for VARINT
TEXT ·layOutPairsAVX2(SB), NOSPLIT, $0-64
	MOVQ text_base+0(FP), SI
	MOVQ pairs_base+24(FP), R8
	XORL R9, R9
	MOVL $2, R15

pair:
	CMPQ R9, pairs_len+32(FP)
	JGE  done
	MOVQ Pair_To(R8), BX
	MOVQ (Pair_Line+Line_Start)(R8), CX
	MOVQ (Pair_Line+Line_Tab)(R8), R10
	MOVQ (Pair_Line+Line_End)(R8), R14

	// FIELD reads and writes up to vectorBytes past a field's end.
	LEAQ const_vectorBytes(R14), AX
	CMPQ AX, text_len+8(FP)
	JGT  done
	MOVQ R10, R13
	SUBQ CX, R13
	INCQ R10
	SUBQ R10, R14

	CMPQ OPEN(openBatch_count)(BX), $0
	JEQ  done
	MOVQ timestamp+48(FP), AX
	CMPQ AX, OPEN(openBatch_baseTimestamp)(BX)
	JNE  done
	CMPQ AX, OPEN(openBatch_maxTimestamp)(BX)
	JNE  done
	MOVQ Builder_next(BX), R11
	SUBQ Builder_base(BX), R11
	CMPQ R11, $const_twoBytes
	JGE  done
	LEAQ const_pairFraming(R13)(R14*1), AX
	CMPQ AX, $const_twoBytes
	JGT  done
	MOVQ DATA_LEN(BX), DI
	ADDQ DI, AX
	LEAQ const_vectorBytes(AX), DX
	CMPQ DX, DATA_CAP(BX)
	JGT  done
	SUBQ OPEN(openBatch_start)(BX), AX
	CMPQ AX, (Builder_shape+Shape_TargetBytes)(BX)
	JGT  done

	// The record's length counts a byte each for attributes, timestamp delta and header
	// count, and two for each of three varints, less one for each of those that is small.
	LEAQ 9(R13)(R14*1), AX
	CMPQ R11, $const_oneByte
	SBBQ $0, AX
	CMPQ R13, $const_oneByte
	SBBQ $0, AX
	CMPQ R14, $const_oneByte
	SBBQ $0, AX

	ADDQ DATA(BX), DI
	VARINT(AX, R12)
	MOVL AX, (DI)        // the length, and zeros for the attributes and the timestamp delta
	LEAQ 2(DI)(R12*1), DI
	VARINT(R11, R12)
	MOVW R11, (DI)       // the offset delta
	ADDQ R12, DI
	FIELD(CX, R13, copyKey)
	FIELD(R10, R14, copyValue)
	MOVB $0, (DI)        // no headers

	INCQ DI
	SUBQ DATA(BX), DI
	MOVQ DI, DATA_LEN(BX)
	INCQ Builder_next(BX)
	INCQ OPEN(openBatch_count)(BX)
	INCQ R14
	ADDQ R14, OPEN(openBatch_digest+Digest_LineBytes)(BX)
	ADDQ $Pair__size, R8
	INCQ R9
	JMP  pair

done:
	VZEROUPPER
	MOVQ R9, added+56(FP)
	RET
