      SUBROUTINE SWEEP(N, A, LIMIT)
      DOUBLE PRECISION A(N, 3), HALF, X
      HALF(X) = X / 2
      K = 0
      IF (LIMIT .EQ. 0) GO TO 30
   10 DO 20 J = 1, 3
      DO 20 I = 1, N
   20 A(I, J) = HALF(A(I, J)) + K
      K = K + 1
      IF (N .GT. 0) WRITE (*, 100) K, A(2, 2)
      IF (K .LT. LIMIT) GO TO 10
   30 DO 40 I = 1, N
         A(I, 1) = A(I, 1) + A(I, 3)
   40 CONTINUE
  100 FORMAT (I4, F12.6)
      END

      SUBROUTINE CLEAR(N, A)
      DOUBLE PRECISION A(N)
      DO 10 I = 1, N
   10 A(I) = 0
      RETURN
      ENTRY BUMP(N, A)
      A(N) = A(N) + 1
      END
