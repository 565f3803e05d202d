C     Fixed form, implicit typing, statement functions and common blocks.
      SUBROUTINE SWEEP(UPLO, N, X, INCX)                                00000010
      IMPLICIT DOUBLE PRECISION (A-H, O-Z)
      CHARACTER*1 UPLO
      LOGICAL LSAME
      EXTERNAL LSAME, XERBLA
      DIMENSION X(*)
      COMMON /STATE/ SCALE, COUNTS(3), NCALLS
      SAVE
      DATA HALF /0.5/
      SQ(T) = T*T
      IF (INCX .EQ. 0 .OR. N .LT. 0) THEN
         CALL XERBLA('SWEEP ', 4)
         RETURN
      END IF
      IX = 1
      IF (INCX .LT. 0) IX = 1 - (N - 1)*INCX
      DO 20 I = 1, N
         DO 10 J = 1, 3
   10    COUNTS(J) = COUNTS(J) + SQ(X(IX) +
     $      HALF)
         IF (LSAME(UPLO, 'U')) GO TO 20
         CALL BU MP(X(IX))
   20 IX = IX + INCX
      END

      SUBROUTINE BUMP(Y)
      REAL*8 Y, FACTOR, D1
      COMMON /STATE/ FACTOR, D1(0:2), K
      K = K + 1
      Y = Y*FACTOR + D1(0)
      END
