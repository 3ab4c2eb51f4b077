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
