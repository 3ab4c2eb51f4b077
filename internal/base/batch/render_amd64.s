#include "go_asm.h"
#include "textflag.h"

// NUMBER decodes the varint at CX into AX, and moves CX past it. It leaves the carry flag set if the
// number is negative, and the zero flag set if it is 0 or -1. At a varint of over two bytes it gives up.
#define NUMBER(decoded) \
	MOVBLZX (CX), AX;             \
	INCQ    CX;                   \
	TESTB   AX, AX;               \
	JPL     decoded;              \
	MOVBLSX (CX), DX;             \
	INCQ    CX;                   \
	SHLL    $7, DX;               \
	JMI     done;                 \
	LEAL    -128(AX)(DX*1), AX;   \
decoded:                          \
	SHRL    $1, AX

// LENGTH is NUMBER for the length of a key or a value. A null one, which has -1, counts as empty.
#define LENGTH(decoded) \
	NUMBER(decoded); \
	JCC 2(PC);       \
	JNE done

// func renderLinesAVX2(text, records []byte, count int, span int64) (written, used, left int)
//
//	SI   where this record starts        DI   where its line goes
//	BX   where it ends                   R9   the last place where a line's bytes could end
//	CX   its next field                  R10  how many records are left
//	R8   the last place to load from     R11  span
TEXT ·renderLinesAVX2(SB), NOSPLIT, $0-88
	MOVQ text_base+0(FP), DI
	MOVQ text_len+8(FP), R9
	MOVQ records_base+24(FP), SI
	MOVQ records_len+32(FP), R8
	MOVQ count+48(FP), R10
	MOVQ span+56(FP), R11
	LEAQ -const_vectorBytes(DI)(R9*1), R9
	LEAQ -const_vectorBytes(SI)(R8*1), R8
	CMPQ SI, R8
	JGT  done

record:
	TESTQ R10, R10
	JLE   done
	MOVQ  SI, CX
	NUMBER(size)
	JCS   done
	LEAQ  (CX)(AX*1), BX
	CMPQ  BX, R8
	JGT   done

	INCQ CX // past the attributes
	NUMBER(timestampDelta)
	NUMBER(offsetDelta)
	JCS  done
	CMPQ AX, R11
	JGE  done

	LENGTH(keyLength)
	ADDQ AX, CX
	CMPQ CX, BX
	JGE  done

	// Only a header count of 0 may follow the value.
	LENGTH(valueLength)
	LEAQ 1(CX)(AX*1), DX
	CMPQ DX, BX
	JNE  done
	CMPB -1(BX), $0
	JNE  done
	LEAQ (DI)(AX*1), R12
	CMPQ R12, R9
	JGT  done

copy:
	// This may copy more than the value. The next line overwrites the rest.
	VMOVDQU (CX), Y0
	VMOVDQU 32(CX), Y1
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	ADDQ    $const_vectorBytes, CX
	ADDQ    $const_vectorBytes, DI
	CMPQ    DI, R12
	JLT     copy

	MOVB $'\n', (R12)
	LEAQ 1(R12), DI
	MOVQ BX, SI
	DECQ R10
	JMP  record

done:
	VZEROUPPER
	SUBQ text_base+0(FP), DI
	SUBQ records_base+24(FP), SI
	MOVQ DI, written+64(FP)
	MOVQ SI, used+72(FP)
	MOVQ R10, left+80(FP)
	RET
